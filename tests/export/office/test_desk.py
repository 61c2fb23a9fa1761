from export.fleet.database import default_reports_path, open_reports
from export.fleet.repository import read_repository
from export.office.desk import Desk
from tests.export.fleet.messages import collect, fault
from tests.export.fleet.signing import Operator


def test_the_view_is_made_again_only_once_the_reports_have_changed(tmp_path):
    operator = Operator(tmp_path)
    desk = Desk(read_repository(operator.repo), default_reports_path(operator.repo), "http://office/", 3600, [])
    with open_reports(desk.reports) as reports:
        desk._update_view(reports)
        made = desk.view.now
        desk._update_view(reports)
        assert desk.view.now == made
        collect(operator, fault("a"))
        desk._update_view(reports)
        assert len(desk.view.alarms) == 1
