"""The references, in the Vancouver style. One is cited where a sentence of the Methods first names its method.

test_references.py writes the Methods of every kind of analysis, and fails if a cue is no longer in any sentence.
"""

from collections.abc import Iterable
from typing import NamedTuple

from dsml_flower.analyses.plan.manuscript.content import Paragraph, Sentence


class Reference(NamedTuple):
    cue: str  # the words that call for it. If they are its authors in brackets, the number takes their place.
    entry: str


# fmt: off
REFERENCES = (
    Reference("secure aggregation",
        "Bonawitz K, Ivanov V, Kreuter B, et al. Practical secure aggregation for privacy-preserving machine "
        "learning. In: Proceedings of the 2017 ACM SIGSAC Conference on Computer and Communications Security. "
        "New York: ACM, 2017:1175-91."),
    Reference("Flower framework",
        "Beutel DJ, Topal T, Mathur A, et al. Flower: a friendly federated learning research framework. "
        "arXiv 2020:2007.14390."),
    Reference("Kaplan-Meier method",
        "Kaplan EL, Meier P. Nonparametric estimation from incomplete observations. J Am Stat Assoc 1958;53:457-81."),
    Reference("Aalen-Johansen",
        "Aalen OO, Johansen S. An empirical transition matrix for non-homogeneous Markov chains based on censored "
        "observations. Scand J Stat 1978;5:141-50."),
    Reference("log-rank test",
        "Mantel N. Evaluation of survival data and two new rank order statistics arising in its consideration. "
        "Cancer Chemother Rep 1966;50:163-70."),
    Reference("Cox proportional hazards",
        "Cox DR. Regression models and life-tables. J R Stat Soc Series B 1972;34:187-220."),
    Reference("Efron's method",
        "Efron B. The efficiency of Cox's likelihood function for censored data. J Am Stat Assoc 1977;72:557-65."),
    Reference("Breslow's method",
        "Breslow N. Covariance analysis of censored survival data. Biometrics 1974;30:89-99."),
    Reference("Fine-Gray subdistribution",
        "Fine JP, Gray RJ. A proportional hazards model for the subdistribution of a competing risk. "
        "J Am Stat Assoc 1999;94:496-509."),
    Reference("Grambsch and Therneau's",
        "Grambsch PM, Therneau TM. Proportional hazards tests and diagnostics based on weighted residuals. "
        "Biometrika 1994;81:515-26."),
    Reference("proportional odds",
        "McCullagh P. Regression models for ordinal data. J R Stat Soc Series B 1980;42:109-42."),
    Reference("Firth's penalised",
        "Firth D. Bias reduction of maximum likelihood estimates. Biometrika 1993;80:27-38."),
    Reference("profile penalised likelihood",
        "Heinze G, Schemper M. A solution to the problem of separation in logistic regression. "
        "Stat Med 2002;21:2409-19."),
    Reference("lasso penalty",
        "Tibshirani R. Regression shrinkage and selection via the lasso. J R Stat Soc Series B 1996;58:267-88."),
    Reference("natural cubic spline",
        "Durrleman S, Simon R. Flexible regression models with cubic splines. Stat Med 1989;8:551-61."),
    Reference("(Hastie and Tibshirani, 1986)",
        "Hastie T, Tibshirani R. Generalized additive models. Stat Sci 1986;1:297-310."),
    Reference("(Wood and Fasiolo, 2017)",
        "Wood SN, Fasiolo M. A generalized Fellner-Schall method for smoothing parameter optimization with "
        "application to Tweedie location, scale and shape models. Biometrics 2017;73:1071-81."),
    Reference("(Lou, Caruana, Gehrke and Hooker, 2013)",
        "Lou Y, Caruana R, Gehrke J, Hooker G. Accurate intelligible models with pairwise interactions. In: "
        "Proceedings of the 19th ACM SIGKDD International Conference on Knowledge Discovery and Data Mining. "
        "New York: ACM, 2013:623-31."),
    Reference("(sandwich), clustered",
        "Liang KY, Zeger SL. Longitudinal data analysis using generalized linear models. Biometrika 1986;73:13-22."),
    Reference("mean design effect",
        "Rao JNK, Scott AJ. On chi-squared tests for multiway contingency tables with cell proportions estimated "
        "from survey data. Ann Stat 1984;12:46-60."),
    Reference("restricted maximum likelihood",
        "Patterson HD, Thompson R. Recovery of inter-block information when block sizes are unequal. "
        "Biometrika 1971;58:545-54."),
    Reference("adaptive Gauss-Hermite",
        "Pinheiro JC, Bates DM. Approximations to the log-likelihood function in the nonlinear mixed-effects model. "
        "J Comput Graph Stat 1995;4:12-35."),
    Reference("Satterthwaite's",
        "Satterthwaite FE. An approximate distribution of estimates of variance components. "
        "Biometrics Bulletin 1946;2:110-4."),
    Reference("(Higgins, Thompson and Spiegelhalter)",
        "Higgins JPT, Thompson SG, Spiegelhalter DJ. A re-evaluation of random-effects meta-analysis. "
        "J R Stat Soc Series A 2009;172:137-59."),
    Reference("Hartung and Knapp's",
        "Hartung J, Knapp G. On tests of the overall treatment effect in meta-analysis with normally distributed "
        "responses. Stat Med 2001;20:1771-82."),
    Reference("Cochran's Q, I²",
        "Higgins JPT, Thompson SG. Quantifying heterogeneity in a meta-analysis. Stat Med 2002;21:1539-58."),
    Reference("g-computation",
        "Robins J. A new approach to causal inference in mortality studies with a sustained exposure period: "
        "application to control of the healthy worker survivor effect. Math Model 1986;7:1393-512."),
    Reference("DeLong's method",
        "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two or more correlated receiver "
        "operating characteristic curves: a nonparametric approach. Biometrics 1988;44:837-45."),
    Reference("Harrell's concordance",
        "Harrell FE Jr, Califf RM, Pryor DB, Lee KL, Rosati RA. Evaluating the yield of medical tests. "
        "JAMA 1982;247:2543-6."),
    Reference("a decision curve",
        "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction models. "
        "Med Decis Making 2006;26:565-74."),
    Reference("internal-external cross-validation",
        "Steyerberg EW, Harrell FE Jr. Prediction models need appropriate internal, internal-external, and external "
        "validation. J Clin Epidemiol 2016;69:245-7."),
    Reference("(van Buuren and Groothuis-Oudshoorn, 2011)",
        "van Buuren S, Groothuis-Oudshoorn K. mice: multivariate imputation by chained equations in R. "
        "J Stat Softw 2011;45(3):1-67."),
    Reference("(White and Royston, 2009)",
        "White IR, Royston P. Imputing missing covariate values for the Cox model. Stat Med 2009;28:1982-98."),
    Reference("(Bartlett and others, 2015)",
        "Bartlett JW, Seaman SR, White IR, Carpenter JR. Multiple imputation of covariates by fully conditional "
        "specification: accommodating the substantive model. Stat Methods Med Res 2015;24:462-87."),
    Reference("(Tanner and Wong, 1987)",
        "Tanner MA, Wong WH. The calculation of posterior distributions by data augmentation. "
        "J Am Stat Assoc 1987;82:528-40."),
    Reference("(Kish, 1965)",
        "Kish L. Survey sampling. New York: Wiley, 1965."),
    Reference("Rubin's rules",
        "Rubin DB. Multiple imputation for nonresponse in surveys. New York: Wiley, 1987."),
    Reference("Barnard and Rubin's",
        "Barnard J, Rubin DB. Small-sample degrees of freedom with multiple imputation. Biometrika 1999;86:948-55."),
    Reference("Wald test D1",
        "Li KH, Raghunathan TE, Rubin DB. Large-sample significance levels from multiply imputed data using "
        "moment-based statistics and an F reference distribution. J Am Stat Assoc 1991;86:1065-73."),
    Reference("Reiter's degrees of freedom",
        "Reiter JP. Small-sample degrees of freedom for multi-component significance tests with multiple imputation "
        "for missing data. Biometrika 2007;94:502-8."),
    Reference("(Li, Meng, Raghunathan and Rubin)",
        "Li KH, Meng XL, Raghunathan TE, Rubin DB. Significance levels from repeated p-values with multiply-imputed "
        "data. Stat Sin 1991;1:65-92."),
    Reference("(Rosenbaum and Rubin, 1983)",
        "Rosenbaum PR, Rubin DB. The central role of the propensity score in observational studies for causal "
        "effects. Biometrika 1983;70:41-55."),
    Reference("(Rosenbaum, 1987)",
        "Rosenbaum PR. Model-based direct adjustment. J Am Stat Assoc 1987;82:387-94."),
    Reference("(Sato and Matsuyama, 2003)",
        "Sato T, Matsuyama Y. Marginal structural models as a tool for standardization. Epidemiology 2003;14:680-6."),
    Reference("(Li, Morgan and Zaslavsky, 2018)",
        "Li F, Morgan KL, Zaslavsky AM. Balancing covariates via propensity score weighting. "
        "J Am Stat Assoc 2018;113:390-400."),
    Reference("(Austin and Stuart, 2015)",
        "Austin PC, Stuart EA. Moving towards best practice when using inverse probability of treatment weighting "
        "(IPTW) using the propensity score to estimate causal treatment effects in observational studies. "
        "Stat Med 2015;34:3661-79."),
    Reference("(Lunceford and Davidian, 2004)",
        "Lunceford JK, Davidian M. Stratification and weighting via the propensity score in estimation of causal "
        "treatment effects: a comparative study. Stat Med 2004;23:2937-60."),
    Reference("(Shu and others, 2021)",
        "Shu D, Young JG, Toh S, Wang R. Variance estimation in inverse probability weighted Cox models. "
        "Biometrics 2021;77:1101-17."),
)
# fmt: on


class Citations:
    """The references that have been cited, in the order of their numbers."""

    def __init__(self) -> None:
        self.entries: list[str] = []

    def paragraph(self, sentences: Iterable[str]) -> Paragraph:
        return Paragraph([self._cited(text) for text in sentences])

    def _cited(self, text: str) -> Sentence:
        called_for = sorted((text.index(cue), cue, entry) for cue, entry in REFERENCES if cue in text)
        numbers = []
        for _, cue, entry in called_for:
            text = text.replace(f" {cue}", "") if cue.startswith("(") and cue.endswith(")") else text
            if entry not in self.entries:
                self.entries.append(entry)
                numbers.append(len(self.entries))
        return Sentence(text, ",".join(map(str, numbers)))
