"""A site's approvals, without a consortium around them."""

import shutil
from dataclasses import replace

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.protocol.messages import Fellow, Proposal
from dsml_flower.site.approvals.reply_names import name_of
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.handlers import load_on_demand
from dsml_flower.site.site import Call
from dsml_flower.site.site_file import site_from
from dsml_flower.study.course import first_header
from dsml_flower.study.setting_list import outside_any_scope
from dsml_flower.study.settings import Study
from kit.hospitals import patients

FELLOWS = tuple(Fellow(name, digit * 32) for name, digit in (("bern", "1"), ("leeds", "2"), ("oslo", "3")))


class Desk:
    """A site's approvals, asked as a coordinator would ask them."""

    def __init__(self, folder, stored=None, auto_approve=False):
        load_on_demand(SITE_HALVES)
        patients().to_csv(folder / "oslo.csv", index=False)
        (folder / "site.toml").write_text('name = "oslo"\nout = "."\n[data]\nfile = "oslo.csv"\n')
        self.site = replace(site_from(folder / "site.toml", True), settings_that_vary=outside_any_scope())
        self.approvals, self.fellows = Approvals(folder, auto_approve), FELLOWS
        if stored:
            shutil.copytree(stored, self.approvals.folder)
            self.fellows = self.approvals.all()[0].scope.fellows

    def call(self, purpose="a paper", further=(), **given):
        analysis = analysis_of(Study().having(purpose=purpose, table="data", **given))
        study = analysis.study
        proposal = Proposal(
            purpose=purpose,
            table="data",
            fellows=self.fellows,
            masked=True,
            replies=tuple(map(name_of, analysis.replies(True))),
            settings=study.to_settings() | dict(further),
        )
        return Call(self.site, 1, first_header(study, proposal))

    def ask(self, **given):
        return self.approvals.standing(self.call(**given), ask=True)

    def approve(self, **given):
        return self.approvals.approve(self.ask(**given).id, False, None)

    def allows(self, **given):
        decisive = self.approvals.standing(self.call(**given), ask=False)
        return decisive is not None and decisive.latest.decision == "approved"
