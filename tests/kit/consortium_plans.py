"""Running a plan's file in the consortium of `kit.consortium`, whose sites have the kit's policy."""

from kit.consortium import Members
from kit.running import command


def run_plan(members, plan, out, *flags):
    """Run `plan` once, without waiting for any operator."""
    return command("plan", plan, "--consortium", members.folder, "--out", out, "--wait", 0, *flags)


def waiting_ids(members, site):
    """Return the IDs of the requests that wait at a site. Unlike `site status`, this rehearses nothing."""
    from dsml_flower.site.approvals.store import Approvals

    return [request.id for request in Approvals(members.root / site, auto_approve=False).pending()]


def approve_the_request(members, *, once=False):
    """Approve the one request that waits at each site, without the rehearsal that `site approve` prints."""
    from dsml_flower.site.approvals.store import Approvals

    for site in members.files:
        (id,) = waiting_ids(members, site)
        Approvals(members.root / site, auto_approve=False).approve(id, once, None)
    return id


def run_approved_plan(members, plan, out, *flags):
    """Ask, approve once at each site, and run the plan to its end. Return what the command showed."""
    asked = run_plan(members, plan, out, *flags)
    assert "still waiting for approval" in asked.err, asked.err
    approve_the_request(members)
    shown = run_plan(members, plan, out, *flags)
    assert shown.status == 0, shown.err
    assert not any(waiting_ids(members, site) for site in members.files)
    return shown


def plan_in_a_consortium(root, tables, plan, *flags):
    """Make a consortium in `root` of these data frames, by site, and run the plan there. Return its folder."""
    with Members(root, tables) as members:
        run_approved_plan(members, plan, root / "paper", *flags)
    return root / "paper"
