CREATE TABLE auditfeed_events (/* auditfeed events, layout 1 */
  event_id text NOT NULL PRIMARY KEY, kind text NOT NULL, feed text NOT NULL, generation text NOT NULL,
  event_key text NOT NULL, seq bigint NOT NULL, ds_id text, occurred_at timestamptz, published_at timestamptz NOT NULL,
  actor text, source_name text, op text NOT NULL, subject text NOT NULL, edit_num bigint, row_id text,
  event jsonb NOT NULL, event_exact text
)
