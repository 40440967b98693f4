"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ANY_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("about", ANY_TEXT, nullable=False),
        sa.Column("key", ANY_TEXT, nullable=False),
        sa.Column("message", ANY_TEXT, nullable=False),
        sa.Column("raised_at", sa.Double(), nullable=False),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("is_routed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("alerts_by_about", "alerts", ["about", "id"])
    op.create_index(
        "alerts_open",
        "alerts",
        ["about", "kind", "key"],
        unique=True,
        sqlite_where=sa.text("resolved_at IS NULL"),
    )
    op.create_index(
        "alerts_open_by_id", "alerts", ["id"], sqlite_where=sa.text("resolved_at IS NULL")
    )
    op.create_index(
        "alerts_resolved",
        "alerts",
        ["resolved_at"],
        sqlite_where=sa.text("resolved_at IS NOT NULL"),
    )
    op.create_index(
        "alerts_unrouted", "alerts", ["about", "id"], sqlite_where=sa.text("is_routed IS false")
    )
    op.create_table(
        "deadlines",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("about", ANY_TEXT, nullable=False),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("expected", sa.Integer(), nullable=False),
        sa.Column("on_time", sa.BigInteger(), nullable=False),
        sa.Column("late", sa.BigInteger(), nullable=False),
        sa.Column("completed_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "about", "due"),
    )
    op.create_index("deadlines_by_due", "deadlines", ["due"])
    op.create_table(
        "definitions",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", ANY_TEXT, nullable=False),
        sa.Column("keys", sa.JSON(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name"),
    )
    op.create_table(
        "deliveries",
        sa.Column("alert", sa.BigInteger(), nullable=False),
        sa.Column("recipient", sa.Text(), nullable=False),
        sa.Column("owed", sa.Integer(), nullable=False),
        sa.Column("told", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("alert", "recipient"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "deliveries_owed", "deliveries", ["recipient", "alert"], sqlite_where=sa.text("told < owed")
    )
    op.create_table(
        "entries",
        sa.Column("snapshot", sa.BigInteger(), nullable=False),
        sa.Column("path", ANY_TEXT, nullable=False),
        sa.Column("page", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("version", ANY_TEXT, nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("reported", sa.Text(), nullable=True),
        sa.Column("hold", sa.Text(), nullable=True),
        sa.Column("held_since", sa.Double(), nullable=True),
        sa.Column("due", sa.Double(), nullable=True),
        sa.Column("gate", ANY_TEXT, nullable=True),
        sa.Column("is_indicator", sa.Boolean(), nullable=False),
        sa.Column("released_by", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("snapshot", "path"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "entries_by_due", "entries", ["snapshot", "due"], sqlite_where=sa.text("due IS NOT NULL")
    )
    op.create_index(
        "entries_by_gate",
        "entries",
        ["snapshot", "gate", "is_indicator"],
        sqlite_where=sa.text("gate IS NOT NULL"),
    )
    op.create_index("entries_by_page", "entries", ["snapshot", "page", "path"])
    op.create_index(
        "entries_held",
        "entries",
        ["snapshot", "modified_ns", "path"],
        sqlite_where=sa.text("hold IS NOT NULL"),
    )
    op.create_table(
        "event_counts",
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("listener", "hour", "kind"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "events",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("is_muted", sa.Boolean(), nullable=False),
        sa.Column("source", ANY_TEXT, nullable=False),
        sa.Column("path", ANY_TEXT, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("version", ANY_TEXT, nullable=False),
        sa.Column("is_folder", sa.Boolean(), nullable=False),
        sa.Column("captures", sa.JSON(), nullable=True),
        sa.Column("indicator", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_listener", "events", ["listener", "seq"])
    op.create_index("events_by_path", "events", ["listener", "path"])
    op.create_index("events_by_time", "events", ["time", "seq"])
    op.create_table(
        "expectations",
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("about", ANY_TEXT, nullable=False),
        sa.Column("checked_until", sa.Double(), nullable=False),
        sa.Column("next_deadline", sa.Double(), nullable=True),
        sa.Column("warned_for", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("scope", "about"),
    )
    op.create_table(
        "flows",
        sa.Column("name", ANY_TEXT, nullable=False),
        sa.Column("is_paused", sa.Boolean(), nullable=False),
        sa.Column("scheduled_until", sa.Double(), nullable=True),
        sa.Column("takes_files", sa.Boolean(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("set_rules", ANY_TEXT, nullable=True),
        sa.Column("new_jobs", sa.BigInteger(), nullable=False),
        sa.Column("ready_jobs", sa.BigInteger(), nullable=False),
        sa.Column("running_jobs", sa.BigInteger(), nullable=False),
        sa.Column("succeeded_jobs", sa.BigInteger(), nullable=False),
        sa.Column("failed_jobs", sa.BigInteger(), nullable=False),
        sa.Column("cancelled_jobs", sa.BigInteger(), nullable=False),
        sa.Column("succeeded_ever", sa.BigInteger(), nullable=False),
        sa.Column("failed_ever", sa.BigInteger(), nullable=False),
        sa.Column("cancelled_ever", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "job_files",
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("member", ANY_TEXT, nullable=True),
        sa.Column("place", sa.JSON(), nullable=True),
        sa.Column("event_seq", sa.BigInteger(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("source", ANY_TEXT, nullable=False),
        sa.Column("path", ANY_TEXT, nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("version", ANY_TEXT, nullable=False),
        sa.Column("is_folder", sa.Boolean(), nullable=False),
        sa.Column("captures", sa.JSON(), nullable=True),
        sa.Column("indicator", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("job", "position"),
        sqlite_with_rowid=False,
    )
    op.create_index("job_files_by_path", "job_files", ["listener", "path", "job"])
    op.create_table(
        "job_paths",
        sa.Column("url", ANY_TEXT, nullable=False),
        sa.Column("flow", ANY_TEXT, nullable=False),
        sa.Column("job", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("url", "flow", "job"),
        sqlite_with_rowid=False,
    )
    op.create_index("job_paths_by_job", "job_paths", ["job"])
    op.create_table(
        "job_starts",
        sa.Column("flow", ANY_TEXT, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("flow", "time"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "jobs",
        sa.Column("seq", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("flow", ANY_TEXT, nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("label", ANY_TEXT, nullable=True),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("turn", sa.Text(), nullable=True),
        sa.Column("due", sa.Double(), nullable=True),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("is_cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("started", sa.Double(), nullable=True),
        sa.Column("finished", sa.Double(), nullable=True),
        sa.Column("progressed", sa.Double(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("error", ANY_TEXT, nullable=True),
        sa.Column("holds_files", sa.Boolean(), nullable=False),
        sa.Column("is_stuck", sa.Boolean(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=True),
        sa.Column("memo", sa.JSON(), nullable=True),
        sa.Column("steps", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
        sa.UniqueConstraint("id", name="jobs_id_unique"),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_creation", "jobs", ["created"])
    op.create_index(
        "jobs_by_due", "jobs", ["flow", "turn", "due"], sqlite_where=sa.text("due IS NOT NULL")
    )
    op.create_index(
        "jobs_by_end", "jobs", ["flow", "finished"], sqlite_where=sa.text("finished IS NOT NULL")
    )
    op.create_index("jobs_by_flow", "jobs", ["flow", "seq"])
    op.create_index("jobs_by_flow_status", "jobs", ["flow", "status", "seq"])
    op.create_index(
        "jobs_by_key", "jobs", ["flow", "key", "turn"], sqlite_where=sa.text('"key" IS NOT NULL')
    )
    op.create_index("jobs_by_status", "jobs", ["status", "seq"])
    op.create_index(
        "jobs_by_turn", "jobs", ["flow", "turn", "seq"], sqlite_where=sa.text("turn IS NOT NULL")
    )
    op.create_table(
        "listeners",
        sa.Column("name", ANY_TEXT, nullable=False),
        sa.Column("location", ANY_TEXT, nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("is_paused", sa.Boolean(), nullable=False),
        sa.Column("met_at", sa.Double(), nullable=True),
        sa.Column("failed_at", sa.Double(), nullable=True),
        sa.Column("stopped_at", sa.Double(), nullable=True),
        sa.Column("last_scan", sa.Double(), nullable=True),
        sa.Column("last_good_scan", sa.Double(), nullable=True),
        sa.Column("next_scan", sa.Double(), nullable=True),
        sa.Column("scan_seconds", sa.Double(), nullable=True),
        sa.Column("file_count", sa.BigInteger(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", ANY_TEXT, nullable=True),
        sa.Column("unreadable", sa.JSON(), nullable=True),
        sa.Column("failed_scans", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("host", ANY_TEXT, nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("heartbeat", sa.Double(), nullable=False),
        sa.Column("lease", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "offers",
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", ANY_TEXT, nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("max_jobs", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("node", "kind", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "owed_paths",
        sa.Column("flow", ANY_TEXT, nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("path", ANY_TEXT, nullable=False),
        sa.PrimaryKeyConstraint("flow", "listener", "path"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pages",
        sa.Column("snapshot", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("is_intact", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("snapshot", "digest"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "placed_files",
        sa.Column("flow", ANY_TEXT, nullable=False),
        sa.Column("url", ANY_TEXT, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("modified_ns", sa.BigInteger(), nullable=False),
        sa.Column("version", ANY_TEXT, nullable=False),
        sa.PrimaryKeyConstraint("flow", "url"),
        sqlite_with_rowid=False,
    )
    op.create_index("placed_files_by_time", "placed_files", ["flow", "time"])
    op.create_table(
        "pruned_events",
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("listener"),
    )
    op.create_table(
        "receipts",
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("session"),
    )
    op.create_table(
        "recipients",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", ANY_TEXT, nullable=True),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.Column("rested_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "scan_requests",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("paths", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("scan_requests_by_listener", "scan_requests", ["listener"])
    op.create_table(
        "snapshots",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("location", ANY_TEXT, nullable=False),
        sa.Column("selection", sa.JSON(), nullable=True),
        sa.Column("baseline_since", sa.Double(), nullable=True),
        sa.Column("memo", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("listener", "location", name="snapshots_listener_location_unique"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "subscriptions",
        sa.Column("subscriber", ANY_TEXT, nullable=False),
        sa.Column("listener", ANY_TEXT, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("subscriber", "listener"),
    )
    op.create_table(
        "takings",
        sa.Column("snapshot", sa.BigInteger(), nullable=False),
        sa.Column("path", ANY_TEXT, nullable=False),
        sa.Column("taker", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("stale_version", ANY_TEXT, nullable=True),
        sa.PrimaryKeyConstraint("snapshot", "path", "taker"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "topics",
        sa.Column("name", ANY_TEXT, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
