import pytest

from minutely import Attachment, Site
from process_support import JOBS

pytestmark = pytest.mark.usefixtures("table")

OWN = r"""
CREATE TABLE "Orders" (id SERIAL PRIMARY KEY, payer TEXT UNIQUE DEFAULT 'nobody', price NUMERIC(30, 10),
    details JSONB, at TIMESTAMPTZ, tags TEXT[], scan BYTEA);
CREATE TABLE lines (order_id INT NOT NULL REFERENCES "Orders", n INT CHECK (n > 0));
CREATE INDEX by_n ON lines (n);
CREATE VIEW dear AS SELECT payer FROM "Orders" WHERE price > 1;
INSERT INTO "Orders" (payer, price, details, at, tags, scan) VALUES
    (E'tab\tand\n\\N ₦', 12345678901234567890.0123456789, '{"a": [1]}', now(), '{x,NULL}', '\x00ff'),
    (NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO lines VALUES (1, 2);
DELETE FROM "Orders" WHERE id = 2
"""
CONTENT = """SELECT CAST(o AS TEXT) FROM "Orders" o UNION ALL SELECT CAST(l AS TEXT) FROM lines l
    UNION ALL SELECT payer FROM dear UNION ALL SELECT CAST(j AS TEXT) FROM jobs j
    UNION ALL SELECT CAST(a AS TEXT) FROM mail_attachments a
    UNION ALL SELECT indexname FROM pg_indexes WHERE schemaname = current_schema()
    UNION ALL SELECT conname FROM pg_constraint WHERE connamespace = CAST(current_schema() AS regnamespace)"""


def content(site):
    return sorted(site.db.values(CONTENT))


@pytest.fixture
def box(make_site):
    box = make_site("", JOBS)
    box.site.enqueue("quick")
    box.site.send_mail("Subject", "text", attachments=[Attachment("a", b"\0\xff")])
    box.site.db.execute("DELETE FROM jobs WHERE id = ?", (box.site.enqueue("quick"),))
    return box


def test_a_database_is_saved_whole_and_restored_into_an_empty_one(box, tick, tmp_path, url, monkeypatch):
    box.site.db.execute(OWN)
    file, copy = tmp_path / "site.zip", tmp_path / "copy"
    assert tick(box, "backup", "--secrets", file)[0] == 0
    assert "is not empty" in tick(copy, "restore", file)[2] and not copy.exists()  # It is the original's.
    with monkeypatch.context() as patch:
        patch.setenv("TICK_DATABASE", url)
        code, said, errors = tick(copy, "restore", file)
    assert (code, errors) == (0, "") and "quick: 1 waiting" in said and "refused" not in said
    with Site(copy) as site:
        assert site.location == url and content(site) == content(box.site)
        assert site.enqueue("quick") == 4
        assert tuple(site.query_one('INSERT INTO "Orders" DEFAULT VALUES RETURNING id, payer')) == (
            3,
            "nobody",
        )


def test_force_puts_a_sites_own_database_back_and_keeps_what_it_replaces(box, tick, tmp_path):
    box.site.db.execute(OWN)
    before, file = content(box.site), tmp_path / "site.zip"
    tick(box, "backup", file)
    box.site.db.execute("DELETE FROM lines")
    box.drain()
    assert tick(box, "restore", file)[0] == 2 and content(box.site) != before
    assert tick(box, "restore", "--force", file)[0] == 0 and content(box.site) == before
    assert len(list(box.root.glob("before-restore-*/state/*.db"))) == 2


def test_without_a_url_it_becomes_a_sqlite_site(box, tick, tmp_path):
    tick(box, "backup", file := tmp_path / "site.zip")
    assert "No PostgreSQL URL is set" in tick(tmp_path / "copy", "restore", file)[1]
    with Site(tmp_path / "copy") as site:
        assert not site.shared and site.mail(1).state == "waiting"


def test_what_cannot_be_saved_is_named(box, tick, tmp_path):
    box.site.db.execute("CREATE TYPE mood AS ENUM ('fine'); CREATE TABLE moods (mood mood)")
    code, _, errors = tick(box, "backup", "--quiet", tmp_path / "site.zip")
    assert code == 1 and "all but the table moods" in errors and (tmp_path / "site.zip").exists()


def test_counters_go_on_where_they_stood(box, tick, tmp_path, url):
    box.site.db.execute(
        """CREATE SEQUENCE "Invoice" START 1000 INCREMENT 10;
        CREATE TABLE bills (id INT GENERATED ALWAYS AS IDENTITY, number INT DEFAULT nextval('"Invoice"'));
        INSERT INTO bills DEFAULT VALUES"""
    )
    assert tick(box, "backup", "--secrets", file := tmp_path / "site.zip")[0] == 0
    (copy := tmp_path / "copy").mkdir()
    (copy / ".env").write_text(f"TICK_DATABASE='{url}'")
    assert tick(copy, "restore", file)[0] == 0
    with Site(copy) as site:
        assert tuple(site.query_one("INSERT INTO bills DEFAULT VALUES RETURNING *")) == (2, 1010)
        with pytest.raises(Exception, match="GENERATED ALWAYS"):
            site.db.execute("INSERT INTO bills (id) VALUES (9)")


@pytest.mark.parametrize("edit", ["", "# Edited since the backup."])
def test_a_password_in_the_config_outlasts_a_restore(tick, tmp_path, url, edit):
    (root := tmp_path / "own").mkdir()
    (root / "tick.toml").write_text(config := f"database = '{url}'\n")
    assert tick(root, "backup", file := tmp_path / "site.zip")[0] == 0
    (root / "tick.toml").write_text(config + edit)
    assert tick(root, "restore", "--force", file)[0] == 0
    assert (root / "tick.toml").read_text() == config
    if "@" in url:
        assert "has no password" in tick(tmp_path / "copy", "restore", file)[2]
