from benchmarks.truths import truth
from leaspy_lib.models import JointModel, LogisticModel


def test_a_hazard_on_the_latest_measurements_leaves_the_curve_as_it_is():
    data = truth("joint, no source").simulate(150).data
    joint, alone = (each.fit(data) for each in (JointModel(association="latest"), LogisticModel()))
    summary = alone.summary().dropna(subset="std_error").filter(regex="tau|xi|v0", axis=0)
    assert ((joint.estimates()[summary.index] - summary["estimate"]).abs() < summary["std_error"]).all()
