import shlex
import shutil
import stat
from datetime import UTC, datetime, timedelta

import pytest

from edge.update.fetch import Remote, holds
from edge.update.repository import bundle_name
from edge.update.settings import UpdateSettings
from edge.update.trust import verified_plan
from export.fleet import publisher
from export.fleet.keys import Keys
from export.fleet.publisher import create_repository, open_publisher
from export.fleet.repository import read_repository
from firmware_bridge.errors import RoadwatchError
from tests.edge.update.rig import copies_at_every_step
from tests.export.fleet.signing import Operator
from tests.support import refusal


def plan_on_a_vehicle(repo, root=None, trust="trust"):
    (folder := repo.with_name(trust)).mkdir(exist_ok=True)
    return verified_plan(Remote(UpdateSettings(url=str(repo))), folder, root or repo / "root.json")


def reach(operator):
    return {release.version: release.percent for release in plan_on_a_vehicle(operator.repo).releases}


def test_keys_are_private_and_none_is_in_the_served_folder(operator):
    operator.command("rotate")
    assert {stat.S_IMODE(path.stat().st_mode) for path in operator.keys.folder.iterdir()} == {0o600}
    assert len(list(operator.keys.folder.glob("*.pem"))) == 4
    assert not any(b"PRIVATE" in path.read_bytes() for path in operator.repo.rglob("*") if path.is_file())


@pytest.mark.parametrize("keys", ["repo", "repo/keys", "link/keys", "repo/way-out/keys"])
def test_keys_inside_the_served_folder_are_refused(tmp_path, keys):
    (tmp_path / "repo").mkdir()
    (tmp_path / "link").symlink_to("repo")
    (tmp_path / "repo/way-out").symlink_to(tmp_path)
    with pytest.raises(RoadwatchError, match="served to anyone"):
        create_repository(tmp_path / "repo", Keys(tmp_path / keys))


def test_on_macos_the_served_folder_is_known_in_any_case(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(RoadwatchError, match="served to anyone"):
        Keys(tmp_path / "Repo/keys").keep_out_of(tmp_path / "repo")


def test_init_overwrites_neither_a_repository_nor_keys(operator, tmp_path):
    assert "already a fleet's repository" in refusal("fleet", "init", operator.repo, "--keys", tmp_path / "other")
    with pytest.raises(RoadwatchError, match="already holds"):
        create_repository(tmp_path / "other", operator.keys)


def test_the_root_key_is_needed_only_to_rotate(operator, tmp_path):
    (safe := tmp_path / "safe").mkdir()
    shutil.move(*operator.keys.folder.glob("root-*"), safe)
    operator.command("publish", operator.bundle_file("v2"))
    operator.command("renew")
    with pytest.raises(RoadwatchError, match="needs the root key"):
        operator.command("rotate")
    operator.command("rotate", "--root-keys", safe, "--role", "root")
    assert (len(list(safe.iterdir())), list(operator.keys.folder.glob("root-*"))) == (1, [])
    assert plan_on_a_vehicle(operator.repo, operator.repo / "metadata/1.root.json") == operator.plan


def test_lost_keys_are_replaced_with_the_root_key_alone(operator):
    plan_on_a_vehicle(operator.repo)
    for role in publisher.ONLINE_ROLES:
        next(operator.keys.folder.glob(f"{role}-*")).unlink()
    with pytest.raises(RoadwatchError, match="fleet rotate --role targets"):
        operator.publish("v2")
    operator.command("rotate")
    operator.publish("v2")
    assert reach(operator) == {"v1": 100, "v2": 100}


def test_the_first_release_goes_to_everyone_and_a_later_one_is_staged_with_the_command_to_go_on(tmp_path):
    operator = Operator(tmp_path)
    operator.command("publish", operator.bundle_file("v1"))
    printed = operator.command("publish", operator.bundle_file("-v2; $(date)"))
    assert reach(operator) == {"v1": 100, "-v2; $(date)": 0}
    words = shlex.split(printed.splitlines()[-1])
    assert words[:4] == ["roadwatch", "fleet", "rollout", str(operator.repo)]
    operator.command("rollout", *words[4:])
    assert reach(operator) == {"v1": 100, "-v2; $(date)": 20}


def test_a_version_names_one_bundle_for_good_and_publishing_it_again_is_harmless(operator):
    operator.command("publish", operator.bundle_file("v1"))
    with pytest.raises(RoadwatchError, match="already published as v1"):
        operator.command("publish", operator.bundle_file("v1", medium_ratio=1.2))
    assert reach(operator) == {"v1": 100}


def test_what_is_not_a_bundle_is_not_published(operator):
    with pytest.raises(RoadwatchError, match="not a bundle"):
        operator.command("publish", operator.root)


def test_a_rollback_returns_to_the_last_full_release_and_uncovers_no_abandoned_one(operator):
    operator.publish("abandoned", percent=20)
    operator.publish("v3")
    operator.publish("staged", percent=0)
    with pytest.raises(RoadwatchError, match="fleet rollback --to v1"):
        operator.command("rollout", "--version", "v1", "--percent", 100)
    operator.command("rollback")
    assert reach(operator) == {"v1": 100, "abandoned": 0, "v3": 0, "staged": 0}
    with pytest.raises(RoadwatchError, match="No earlier release"):
        operator.command("rollback")


def test_groups_pins_and_terms_reach_the_vehicle(operator):
    operator.command("publish", operator.bundle_file("v2"), "--max-extra", 5)
    with pytest.raises(RoadwatchError, match="No group is called 'north'"):
        operator.command("rollout", "--group", "north")
    operator.command("group", "north", "a", "b")
    operator.command("rollout", "--group", "north", "--pin", "c", "--waive-comparison")
    plan = plan_on_a_vehicle(operator.repo)
    assert [plan.release_for(vehicle).version for vehicle in "abcd"] == ["v2", "v2", "v2", "v1"]
    assert (plan.releases[1].terms.max_extra_percent, plan.releases[1].terms.waive_comparison) == (5, True)
    operator.command("group", "north")
    operator.command("rollout", "--unpin", "c")
    assert {operator.plan.release_for(vehicle).version for vehicle in "abcd"} == {"v1"}


@pytest.mark.parametrize("option", ["--percent", "--max-extra"])
def test_nan_is_never_signed(operator, option):
    with pytest.raises(Exception, match=r"not nan|Expected `float` >= 0"):
        operator.command("rollout", option, "nan")


def test_a_second_publisher_is_refused(operator):
    with operator.publisher(), pytest.raises(RoadwatchError, match="Another publisher"):
        operator.publish("v2")


def test_another_fleets_keys_sign_nothing(operator, tmp_path):
    with (
        pytest.raises(RoadwatchError, match="another fleet"),
        open_publisher(operator.repo, Operator(tmp_path / "b").keys),
    ):
        pass


def test_a_plan_that_was_changed_in_the_served_folder_is_not_signed_again(operator):
    for plan in operator.repo.glob("targets/*"):
        plan.write_bytes(plan.read_bytes().replace(b'"v1"', b'"v9"'))
    with pytest.raises(RoadwatchError, match="changed or damaged"):
        operator.command("renew")


def test_vehicles_follow_a_repository_that_was_restored_from_an_older_copy(operator, tmp_path, monkeypatch):
    backup = shutil.copytree(operator.repo, tmp_path / "backup")
    operator.publish("lost")
    plan_on_a_vehicle(operator.repo)
    shutil.rmtree(operator.repo)
    backup.rename(operator.repo)
    monkeypatch.setattr(publisher, "_now", lambda: datetime.now(UTC) + timedelta(hours=1))
    operator.publish("v3")
    assert reach(operator) == {"v1": 100, "v3": 100}


def test_a_newer_repository_or_keys_folder_is_refused(operator, monkeypatch):
    monkeypatch.setattr(publisher, "REPOSITORY_FORMAT_VERSION", 2)
    for attempt in (lambda: operator.command("renew"), lambda: plan_on_a_vehicle(operator.repo)):
        with pytest.raises(RoadwatchError, match="format version 2"):
            attempt()
    (operator.keys.folder / "keys.json").write_text('{"format_version": 3}')
    with pytest.raises(RoadwatchError, match="format version 3"):
        operator.command("renew")


def test_renewing_needs_only_the_timestamps_key_and_keeps_the_lifetime_that_was_chosen(operator):
    for role in ("root", "targets", "snapshot"):
        next(operator.keys.folder.glob(f"{role}-*")).unlink()
    operator.command("renew", "--days", 90)
    operator.command("renew")
    assert timedelta(89) < read_repository(operator.repo).timestamp.expires - datetime.now(UTC) <= timedelta(90)


def test_a_repository_in_which_everything_has_expired_is_renewed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(publisher, "_now", lambda: datetime(2010, 1, 1, tzinfo=UTC))
        operator = Operator(tmp_path)
        operator.publish("v1")
    assert "EXPIRED" in operator.command("status")
    with pytest.raises(RoadwatchError, match="fleet renew"):
        reach(operator)
    operator.command("renew")
    assert reach(operator) == {"v1": 100}


@pytest.mark.parametrize("command", ["publish", "rotate", "rotate root"])
def test_an_interruption_at_any_step_leaves_the_repository_valid_and_the_keys_usable(tmp_path, command):
    operator = Operator(tmp_path / "fleet")
    operator.publish("v1")
    plan_on_a_vehicle(operator.repo)
    arguments = {"publish": [operator.bundle_file("v2")], "rotate": [], "rotate root": ["--role", "root"]}[command]
    with copies_at_every_step(tmp_path / "fleet", tmp_path) as copies:
        operator.command(command.split()[0], *arguments)
    serials = set()
    for survivor in map(Operator, copies):
        plan = plan_on_a_vehicle(survivor.repo)
        assert plan == plan_on_a_vehicle(survivor.repo, trust="new-vehicle")
        assert all(holds(survivor.repo / bundle_name(release.sha256), release.sha256) for release in plan.releases)
        serials.add(plan.serial)
        survivor.command(command.split()[0], *arguments)
        assert (
            plan_on_a_vehicle(survivor.repo) == plan_on_a_vehicle(survivor.repo, trust="new-vehicle") == survivor.plan
        )
    assert serials == ({2, 3} if command == "publish" else {2})
