"""The rules, the request and the operator's yes, in a real consortium under the kit's policy."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members, done
from kit.processes import wait_until
from kit.running import command

from dsml_flower.site.approvals.store import Approvals

SITES = ("bern", "leeds", "oslo")
LONE_CD4 = 213
PLAIN = ("fit", "--family", "gaussian", "--formula")
JARGON = re.compile("hessian|gradient|moment|digest|fingerprint|masked|--", re.IGNORECASE)


def clinic(seed, rows=120):
    """Everyone with HIV is treated, and nobody is older than 84."""
    random = np.random.default_rng(seed)
    hiv = (random.random(rows) < 0.3).astype(int)
    return pd.DataFrame(
        {
            "age": random.integers(30, 85, rows),
            "hiv": hiv,
            "art": hiv,
            "bmi": random.normal(26, 4, rows).round(1),
            "cd4": (random.normal(700, 120, rows) - 150 * hiv).round(),
        }
    )


def clinics():
    """But for one patient in Bern. Another there lacks a BMI."""
    tables = {name: clinic(seed) for seed, name in enumerate(SITES)}
    tables["bern"].loc[0] = [97, 1, 0, 24.0, LONE_CD4]
    tables["bern"].loc[1, "bmi"] = np.nan
    return tables


class Consortium(Members):
    def run(self, name, *flags, wait=0):
        for _ in range(10):  # a busy machine may not hear every site in time
            shown = command(name, "--consortium", self.folder, "--out", self.root / "results", "--wait", wait, *flags)
            if not re.search("did not (connect and )?answer", shown.err):
                break
        return shown

    def waiting(self, name):
        return Approvals(self.root / name, False).pending()

    def say_yes(self):
        for name in self.files:
            for request in self.waiting(name):
                Approvals(self.root / name, False).approve(request.id, False, None)

    def run_when_approved(self, *arguments):
        """After the ordinary request, if its scope needs one."""
        shown = self.run(*arguments)
        if "still waiting" in shown.err and not any(request.is_near for request in self.waiting("oslo")):
            self.say_yes()
            shown = self.run(*arguments)
        return shown

    def succeeds(self, *arguments):
        shown = self.run_when_approved(*arguments)
        assert shown.status == 0, shown.err
        return shown

    def is_asked_again(self, *arguments):
        shown = self.run_when_approved(*arguments)
        marked = [[request.is_near for request in self.waiting(name)][-1:] for name in SITES]
        return shown.status == 1 and "single out" in shown.err and marked == [[True]] * len(SITES)

    def request_at(self, name):
        shown = done("site", "status", self.root / name, self.waiting(name)[-1].id)
        return shown[shown.rindex("Request ") :].replace(str(self.root), "")


@pytest.fixture
def consortium(tmp_path):
    with Consortium(tmp_path, clinics()) as members:
        yield members


def unwrapped(text):
    return " ".join(text.split())


def test_a_near_study_needs_every_operators_own_yes(consortium):
    everyone, younger = (
        (*PLAIN, "cd4 ~ age", "--purpose", "All ages"),
        (*PLAIN, "cd4 ~ age", "--where", "age < 97", "--purpose", "Younger"),
    )
    consortium.run(*everyone)
    request = consortium.request_at("bern")
    lines = request.splitlines()
    assert len(lines) <= 20 and max(map(len, lines)) <= 100
    assert re.findall(r"^  (\w[\w ]+):", request, re.MULTILINE)[:4] == [
        "Your patients",
        "Earlier studies",
        "Your site alone",
        "Reasons for a no",
    ]
    assert "120 patients" in lines[1] and "comes near none" in lines[2] and "your rules allow it." in request
    assert not JARGON.search(request.partition("To say yes")[0])
    consortium.succeeds(*everyone)
    cohort = f"cohort {consortium.report()['cohort_id']}"

    consortium.run(*younger)
    request = unwrapped(consortium.request_at("bern"))
    assert re.search(f"within a few of {cohort}.*Reasons for a no: It could single out.* asked again", request)
    assert "comes near none" in consortium.request_at("oslo")
    consortium.say_yes()
    for _ in range(2):
        refused = consortium.run(*younger)
        assert refused.status == 1
        assert "'cd4 ~ age; purpose: All ages'" in refused.err
        assert all(words in refused.err for words in (cohort, "--cohort", "still waiting for approval"))
    (id,) = {request.id for name in SITES for request in consortium.waiting(name) if request.is_near}
    for name, rows in (("bern", "it adds 0 and leaves out 1."), ("oslo", "the same rows of yours, .* another site.")):
        assert len(consortium.request_at(name).splitlines()) <= 24
        request = unwrapped(consortium.request_at(name))
        assert re.search(f"NEAR {cohort} of .*'cd4 ~ age; purpose: All ages'", request)
        assert re.search(f"What differs: New: only rows where 'age < 97'. .*{rows} Your site alone", request)
        assert "usual answer is NO" in request and "could work out the values" in request
        assert "on these columns or fewer, need only an ordinary yes" in request

    done("site", "reject", consortium.root / "leeds", id, "--reason", "too close")
    assert "too close" in consortium.run(*younger).err
    for name in SITES:
        done("site", "approve", consortium.root / name, id)
    assert consortium.run(*younger).status == 0
    log = done("audit", consortium.root / "oslo")
    assert f"said yes to request {id}, although it comes near {cohort}." in log
    assert re.search(f"{cohort} .* finished", log)
    assert "All ages" in done("audit", consortium.root / "oslo", "--run", cohort.split()[1])
    assert consortium.is_asked_again(*PLAIN, "cd4 ~ age + bmi", "--purpose", "All ages")


@pytest.mark.slow
def test_a_request_says_no_plain_yes_where_the_gate_may_say_no(consortium):
    consortium.run(*PLAIN, "cd4 ~ age + C(hiv)*C(art)", "--by-site")
    request = unwrapped(consortium.request_at("bern")).partition("Purpose:")[0]
    assert re.search("OWN ESTIMATES.*depends on the other sites.*hiv.*art", request) and not JARGON.search(request)
    assert "None" not in request and "may be refused even after a yes" in request
    assert "OWN ESTIMATES" in unwrapped(consortium.request_at("bern")).partition("A yes covers:")[2]
    consortium.run(*PLAIN, "cd4 ~ weight")
    assert re.search("would refuse it.*'weight'", unwrapped(consortium.request_at("bern")))

    listing = done("site", "status", consortium.root / "bern")
    assert re.search("2 requests are waiting.*your own figures.*would be refused", unwrapped(listing))
    assert len(listing.splitlines()) <= 10


@pytest.mark.slow
def test_a_near_request_keeps_the_warning_that_another_rule_may_refuse_it(consortium):
    consortium.succeeds(*PLAIN, "cd4 ~ age + hiv")
    assert consortium.is_asked_again(*PLAIN, "cd4 ~ hiv + art + bmi")
    assert re.search("usual answer is NO.*may be refused.*'art'", unwrapped(consortium.request_at("bern")))


@pytest.mark.slow
def test_the_analyst_is_told_once_that_a_study_is_near_and_again_after_withdrawing_it(consortium):
    younger = ("describe", "--where", "age < 97")
    consortium.succeeds("describe")
    assert consortium.is_asked_again(*younger)
    shown = consortium.run(*younger, wait=2)
    assert shown.err.count("single out") == 1 and "comes near" in shown.err.rpartition("Error")[2]

    done("consortium", "withdraw", consortium.folder, consortium.waiting("oslo")[-1].id)
    shown = consortium.run(*younger)
    assert all(words in shown.err for words in ("single out", "--cohort", "still waiting for approval"))


@pytest.mark.slow
def test_a_yes_to_a_near_study_reaches_as_far_as_the_request_says(consortium):
    for name in SITES:
        consortium.edit(name, "auto-approve = false", "auto-approve = true")
    younger = ("--where", "age < 97")
    assert consortium.run(*PLAIN, "cd4 ~ age + hiv", "--by-site").status == 0
    assert consortium.is_asked_again(*PLAIN, "cd4 ~ age + hiv", *younger)
    consortium.say_yes()
    assert consortium.run(*PLAIN, "cd4 ~ age + hiv", *younger).status == 0
    assert consortium.run(*PLAIN, "cd4 ~ hiv", *younger).status == 0
    assert consortium.is_asked_again(*PLAIN, "cd4 ~ hiv + bmi", *younger)


@pytest.mark.slow
def test_status_and_check_write_no_colour_codes_to_a_file(consortium):
    recode = ("--recode", "age:97=1000000")
    consortium.run(*PLAIN, "cd4 ~ age", *recode)
    site = consortium.root / "bern"
    for arguments in (["site", "status", site], ["check", site / "site.toml", *PLAIN[1:], "cd4 ~ age", *recode]):
        shown = subprocess.run([sys.executable, "-m", "dsml_flower", *arguments], capture_output=True, text=True)
        assert "bern" in shown.stdout and "\x1b" not in shown.stdout + shown.stderr


@pytest.mark.slow
def test_auto_approve_gives_no_such_yes_and_a_waiting_study_goes_on_at_it(consortium):
    for name in SITES:
        consortium.edit(name, "auto-approve = false", "auto-approve = true")
    assert consortium.run("describe").status == 0

    def operators():
        wait_until(lambda: all(any(r.is_near for r in consortium.waiting(name)) for name in SITES), "requests", 60)
        consortium.say_yes()

    with ThreadPoolExecutor() as pool:
        answered = pool.submit(operators)
        shown = consortium.run("describe", "--where", "age < 97", wait=60)
    answered.result()
    assert shown.status == 0, shown.err


@pytest.mark.slow
def test_under_its_own_rules_one_site_refuses_and_all_are_asked(consortium):
    for name in SITES:
        consortium.edit(name, "min-sites-in-total = 3", "min-sites-in-total = 1")
    consortium.succeeds(*PLAIN, "cd4 ~ age")
    younger = (*PLAIN, "cd4 ~ age", "--where", "age < 97")
    assert consortium.is_asked_again(*younger)
    consortium.say_yes()
    assert consortium.run(*younger).status == 0


@pytest.mark.slow
def test_one_patient_carries_no_term_under_an_approval_for_the_plain_model(consortium):
    consortium.run(*PLAIN, "cd4 ~ age + hiv + art + bmi")
    consortium.say_yes()
    for model in (
        ["cd4 ~ hiv + art"],
        ["cd4 ~ spline(age, knots=[45, 60, 84.9, 90, 97])"],
        ["cd4 ~ I(1/(age - 97.01)^2)"],
        ["cd4 ~ age", "--recode", "age:97=1000000"],
    ):
        shown = consortium.run_when_approved(*PLAIN, *model)
        if consortium.waiting("oslo"):  # a yes to a near study lifts no other rule
            consortium.say_yes()
            shown = consortium.run(*PLAIN, *model)
        assert shown.status == 1 and re.search("max-leverage|min-group-rows", shown.err), shown.err
        assert not consortium.waiting("oslo") and not (consortium.root / "results" / "model.npz").exists()
    consortium.succeeds(*PLAIN, "cd4 ~ age + hiv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "studies",
    [
        [["describe"], ["describe", "--where", "age < 97"]],
        [["describe"], ["describe", "--where", "age < 60"], ["describe", "--where", "age >= 60 and age < 97"]],
        [[*PLAIN, "cd4 ~ age + hiv"], [*PLAIN, "cd4 ~ age + hiv + bmi"]],
    ],
)
def test_no_series_of_studies_differs_by_one_patient(consortium, studies):
    *earlier, last = studies
    for study in earlier:
        consortium.succeeds(*study)
    assert consortium.is_asked_again(*last)


@pytest.mark.slow
def test_a_further_site_of_one_patient_is_such_a_difference(tmp_path):
    with Consortium(tmp_path, clinics() | {"pisa": clinic(9, rows=1)}) as consortium:
        consortium.succeeds(*PLAIN, "cd4 ~ age", "--expected-sites", ",".join(SITES))
        assert consortium.is_asked_again(*PLAIN, "cd4 ~ age")
        assert "New: site 'pisa'" in unwrapped(consortium.request_at("oslo"))
        request = unwrapped(consortium.request_at("pisa"))
        assert "learns that it adds fewer than 5 patients" in request and "its size" not in request


@pytest.mark.slow
def test_one_patients_visits_make_no_column(tmp_path):
    tables = {}
    for seed, name in enumerate(SITES):
        visits = clinic(seed, 60).assign(patient=[f"{name}-{number:04}" for number in range(60)])
        visits["dx"] = np.resize(["asthma", "copd"], 60)
        if name == "bern":
            visits.loc[0, ["dx", "cd4"]] = "kuru", LONE_CD4
        tables[name] = visits.loc[visits.index.repeat([12] + [3] * 59)]
    study = ("describe", "--formula", "~ age + cd4", "--by", "dx")
    with Consortium(tmp_path, tables) as consortium:
        assert "identifier that repeats" in consortium.run_when_approved(*study).err
        for name in SITES:
            consortium.edit(name, "[data]", '[data]\npatient = "patient"')
        shown = consortium.succeeds(*study)
    table = (tmp_path / "results" / "table1.csv").read_text()
    assert "asthma" in table and not re.search(rf"kuru|\b{LONE_CD4}(\.0)?\b(?!\.)", shown.out + shown.err + table)


@pytest.mark.slow
def test_no_error_answers_for_one_patient(consortium):
    errors = [
        consortium.run_when_approved(*PLAIN, "cd4 ~ bmi", "--where", f"age == 97 and hiv == {hiv}") for hiv in (1, 0)
    ]
    assert [shown.status != 0 for shown in errors] == [True, True]
    assert len({shown.err.rpartition("Error")[2] for shown in errors}) == 1
    shown = consortium.run_when_approved(*PLAIN, "cd4 ~ I(sqrt(90 - age))")
    assert "'bern'" not in shown.err.rpartition("Error")[2]


@pytest.mark.slow
def test_an_ordinary_paper_needs_only_the_requests_of_its_scopes(consortium):
    model = (*PLAIN, "cd4 ~ age + hiv")
    for study in (
        ("describe", "--formula", "~ age + cd4", "--by", "hiv"),
        model,
        (*model, "--where", "age >= 60"),
        (*model, "--cv", "5"),
        (*PLAIN, "cd4 ~ age*hiv"),
    ):
        consortium.succeeds(*study)
    for name in SITES:
        assert [request.is_near for request in Approvals(consortium.root / name, False).all()] == [False] * 3


@pytest.mark.slow
def test_the_way_out_of_a_near_study_works(consortium):
    consortium.succeeds(*PLAIN, "cd4 ~ age + hiv + bmi")
    earlier = shutil.copytree(consortium.root / "results", consortium.root / "earlier")
    consortium.succeeds(*PLAIN, "cd4 ~ age + hiv", "--cohort", earlier)
    assert consortium.report()["rows_flow"]["analysed"] == 359
