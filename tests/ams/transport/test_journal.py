from ams.transport import journal
from ams.transport.journal import Journal

NAMES = list("abcdefgh")


def test_without_a_journal_each_domain_still_has_its_turn(tmp_path):
    (tmp_path / "no folder").touch()
    reader = Journal(tmp_path / "no folder" / "journal")
    reader.add("a")
    reader.news(NAMES)
    reads = range(len(NAMES) * journal.READS_PER_TURN)
    assert sorted(name for _ in reads for name in reader.news(NAMES)) == NAMES


def test_a_full_journal_starts_over(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 40)
    writer, reader = Journal(tmp_path / "journal"), Journal(tmp_path / "journal")
    for name in "hhhhhab":
        writer.add(name)
        assert name in reader.news(NAMES)
    assert (tmp_path / "journal").stat().st_size < 40
