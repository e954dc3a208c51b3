import numpy as np
import pytest

from alerts.record import decode_alert
from chart.clock import DAY_MS, HOUR_MS
from chart.errors import UnusableError
from cohort import read_cohort
from cohort.options import ReadOptions
from replay.runner import replay
from replay.schedule import plan
from scripts.servers import free_port
from stream.engine.loading import open_engine
from stream.worker.decoder import MAX_OBSERVATION_AGE_MS

NOW_MS = 1_800_000_123_456


def cohort_of(tmp_path, **hours):
    rows = [f"{name},{hour},80\n" for name, own in hours.items() for hour in own]
    (tmp_path / "x.csv").write_text("encounter_id,time,HR\n" + "".join(rows))
    return read_cohort(tmp_path / "x.csv", ReadOptions(time_format="hours"))


@pytest.mark.parametrize("speed", [0, 0.5, 1, 60, 3600])
@pytest.mark.parametrize("apart_hours", [5, 90_000])
def test_every_event_is_sent_at_a_time_that_a_worker_accepts(tmp_path, speed, apart_hours):
    cohort = cohort_of(tmp_path, A=[0.2, 1.7, 300], B=[apart_hours + 0.9, apart_hours + 3])
    schedule = plan(cohort, speed, NOW_MS)
    events = cohort.events[schedule.rows]
    age_ms = schedule.due_ms - (events["time_ms"].to_numpy() + schedule.shift_ms[events["stay"]])
    assert len(events) == 5
    assert 0 <= age_ms.min() < HOUR_MS
    assert age_ms.max() < MAX_OBSERVATION_AGE_MS
    assert not (schedule.shift_ms % HOUR_MS).any()
    assert schedule.due_ms[0] == NOW_MS
    assert (np.diff(schedule.due_ms) >= 0).all()


def test_speed_sets_the_pace_and_stays_keep_their_distance(tmp_path):
    schedule = plan(cohort_of(tmp_path, A=[0, 2], B=[1]), 3600, NOW_MS)
    assert (schedule.due_ms - NOW_MS).tolist() == pytest.approx([0, 1000, 2000], abs=1)
    assert schedule.shift_ms[0] == schedule.shift_ms[1]


def test_a_stay_that_a_worker_would_reject_is_counted(tmp_path):
    too_long = [0, 40 * DAY_MS / HOUR_MS]
    schedule = plan(cohort_of(tmp_path, A=too_long, B=[1]), 0, NOW_MS)
    assert (schedule.too_long, schedule.rows.tolist()) == (1, [2])
    with pytest.raises(UnusableError, match="--gap-days"):
        plan(cohort_of(tmp_path, A=too_long), 0, NOW_MS)


@pytest.mark.parametrize("speed", [0, 100_000])
def test_a_worker_that_reads_the_feed_gives_replays_alerts(cluster, ward, speed):
    cluster.start_worker()
    feed = cluster.start("-m", "replay.feed", ward, "--speed", speed, "--prefix", "x-")
    assert feed.popen.wait(120) == 0, feed.log
    cluster.wait_until_scored()

    replayed = replay(read_cohort(ward), open_engine(device="cpu"))
    expected = {
        (f"x-{a.encounter_id}", a.sequence): a for a in map(decode_alert, replayed.alerts["json"])
    }
    live = {(a["encounter_id"], a["sequence"]): a for a in cluster.read("alerts")}
    assert len(expected) >= 20
    assert live.keys() == expected.keys()
    for key, alert in expected.items():
        assert live[key]["kind"] == alert.kind
        assert live[key]["risk"] == pytest.approx(alert.risk, rel=1e-4)
    assert len(cluster.read("vitals")) == len(replayed.risk)
    assert not cluster.read("rejected")


def test_a_broker_that_is_down_is_named(cluster, ward):
    feed = cluster.start("-m", "replay.feed", ward, SEPSIS_KAFKA=f"127.0.0.1:{free_port()}")
    assert feed.popen.wait(120) == 1
    assert "SEPSIS_KAFKA" in feed.log
    assert "Traceback" not in feed.log
