"""The words of clinical tables that are no names. Any that often is one, as Child, Down and White are, is left out."""

_ENDINGS = (
    "aemia", "algia", "ectomy", "emia", "graphy", "icity", "idity", "ility", "itis", "ivity", "ment",
    "ology", "omy", "opathy", "osis", "plasty", "pnea", "pnoea", "scopy", "sion", "stasis", "therapy", "tion", "uria",
)  # fmt: skip
_NAMES_WITH_THOSE_ENDINGS = ("clement", "sion")
_LIST = """
    abdominal abnormal absent active activity acute adherence adjuvant admission adult advanced adverse after age
    aged albumin alcohol alive all allergy and angina annual antibiotic anticoagulant antiplatelet anxiety any area
    arm arrest arterial artery aspirin asthma at atrial attack average baseline bed before benign beta bicarbonate
    bilateral bilirubin biopsy birth birthweight bleeding blocker blood body bone bowel boy brain breast bypass
    calcium calendar cancer cardiac cardiovascular care case category cause cell censored center centre
    cerebrovascular chest cholesterol chronic cigarette class clinic clinical cognitive cohabiting colon comorbid
    congestive continued control coronary count country creatinine crude current daily date day dead death degree
    delirium delivery density deprivation depth diabetes diabetic diagnosis dialysis diameter diastolic died diet
    discharge disease distant diuretic divorced dose drug duration during early elective emergency employed
    enrolment entry estimated ethnic event ever ex examination excellent exercise exposed exposure extent failure
    fair fall false family fasting fatigue female ferritin fever first flow follow for former fracture frailty free
    frequency from full function functional gain gender gestational girl glucose good grade graft group haematocrit
    haemoglobin haemorrhage head health healthy heart heavy height hematocrit hemoglobin hemorrhage hepatic high
    higher highest hip history home hormonal hormone hospital hour household illness in inactive income index
    inflammatory inhibitor initial injury inpatient insulin insurance insured intake intensive intermediate invasive
    ischaemic ischemic kidney lactate large late left length lesion level life light little liver living local loss
    low lower lowest lung lymph lymphocyte major male malignant man marital married mass maternal maximum mean
    median medical medium men menopausal menopause metastatic metformin middle mild minimum minor missing moderate
    month mother much multiple muscle myocardial negative neonatal neutrophil never no nodal node non none normal
    not number obese observed of old older on open or oral other outcome outpatient overall overweight oxygen pack
    pain parity partial past paternal patient peak per performance period perioperative peripheral person physical
    physician placebo plasma platelet poor positive postmenopausal postoperative potassium pre predicted pregnant
    premenopausal preoperative present pressure preterm previous primary prior procedure prostate protein pulmonary
    pulse quality quit race radiation randomised randomized rate ratio receptor recovery recurrent red recurrence region
    regional relapse renal residence respiratory response retired right risk routine rural scale school score second
    secondary self sepsis serum severe sex shock single site size sleep small smoker smoking social socioeconomic
    sodium spread stable stage standard statin status stay steroid stroke study subtype surgery surgical survival
    symptom systolic temperature tertiary the third thyroid time tissue to tobacco total transplant trauma treated
    trial triglyceride troponin true tumor tumour type underweight unemployed unexposed unknown unmarried unstable
    untreated up upper urban urea urgent urine use user usual vaccinated vaccine value vascular venous ventricular
    very viral visit vitamin volume waist ward warfarin week weekly weight well widowed with within without woman
    women work wound year yes younger
"""
_WORDS = frozenset(_LIST.split())


def is_ordinary(word: str) -> bool:
    """The word is in lower case, and may be a plural."""
    forms = (word, word.removesuffix("s"), word.removesuffix("es"))
    if any(form in _WORDS for form in forms):
        return True
    return word not in _NAMES_WITH_THOSE_ENDINGS and any(form.endswith(_ENDINGS) for form in forms)
