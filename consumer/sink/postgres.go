package sink

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditfeed/auditfeed/consumer/format"
	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/secret"
	"github.com/auditfeed/auditfeed/schemas"
)

// postgres inserts the events that a table lacks.
type postgres struct {
	enc      *format.Encoder
	config   *pgx.ConnConfig
	password secret.Ref
	table    string // quoted
	insert   string
	conn     *pgx.Conn // nil until the first Write, and after a failure
}

func openPostgres(t *target, enc *format.Encoder, _ Options) (Sink, error) {
	s := &postgres{enc: enc, password: t.password()}
	_, s.table = t.table(2)
	// The other parameters are the driver's. It is not shown the password, since its errors quote the URL.
	u := *t.URL
	keyPassword := t.take("sslpassword", "")
	u.RawQuery = strings.ReplaceAll(t.query.Encode(), "+", "%20")
	if keyPassword != "" {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&sslpassword="+strings.ReplaceAll(url.QueryEscape(keyPassword), "+", "%20"), "&")
	}
	if u.User != nil {
		u.User = url.User(u.User.Username())
	}
	clear(t.query)
	if err := t.finish(); err != nil {
		return nil, err
	}
	_, rest, _ := strings.Cut(u.String(), ":")
	var err error
	s.config, err = pgx.ParseConfig("postgres://" + strings.TrimPrefix(rest, "//"))
	if err != nil {
		if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			parse.ConnString = "the URL"
		}
		return nil, refusal.Setting(secret.Scrub(err, keyPassword), "check its parameters")
	}
	if s.config.RuntimeParams["application_name"] == "" {
		s.config.RuntimeParams["application_name"] = "auditfeed"
	}
	s.config.RuntimeParams["client_encoding"] = "UTF8"
	// Named statements would not survive a pooler.
	s.config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	s.insert = insertInto(s.table, fmt.Sprintf("SELECT %s FROM unnest(%s) AS r(%s)",
		joinColumns(func(i int) string { return columns[i].name + "::" + columns[i].postgres }),
		joinColumns(func(i int) string { return fmt.Sprintf("$%d::text[]", i+1) }),
		joinColumns(func(i int) string { return columns[i].name })))
	return s, nil
}

func (s *postgres) Write(ctx context.Context, events []*schemas.Event) ([]Rejection, error) {
	rejected, err := newBatch(s.enc, events).deliver(ctx, transactionSize, s.send)
	if err != nil {
		_ = s.Close() // after a failover, this connection may lead to a standby
		return nil, fmt.Errorf("write to the table %s: %w", s.table, err)
	}
	return rejected, nil
}

func (s *postgres) send(ctx context.Context, records []record) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			return classifyPostgres(err)
		}
	}
	arrays := make([][]*string, len(columns))
	for _, r := range records {
		for i, v := range rowValues(r) {
			arrays[i] = append(arrays[i], v)
		}
	}
	args := make([]any, len(arrays))
	for i := range arrays {
		args[i] = arrays[i]
	}
	// One implicit transaction, which is durable whatever the server's default.
	var statements pgx.Batch
	statements.Queue(`SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
	statements.Queue(s.insert, args...)
	err := s.conn.SendBatch(ctx, &statements).Close()
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Bad data, a constraint, a limit or a trigger. The message may quote a cell.
		for _, class := range []string{"22", "23", "54", "P0001"} {
			if strings.HasPrefix(e.Code, class) {
				return &badDataError{reason: strings.TrimSpace("PostgreSQL refused it with SQLSTATE " + e.Code + " " + e.ConstraintName)}
			}
		}
	}
	return classifyPostgres(err)
}

func (s *postgres) connect(ctx context.Context) (err error) {
	config := s.config.Copy()
	if !s.password.IsZero() {
		config.Password, err = s.password.Read()
		if err != nil {
			return err
		}
	}
	s.conn, err = pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	return pgx.BeginTxFunc(ctx, s.conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		// Forwarders that start together would otherwise collide in the catalog.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('auditfeed sink'))`); err != nil {
			return err
		}
		// Looked up first, because IF NOT EXISTS needs the right to create.
		var exists bool
		var comment string
		err := tx.QueryRow(ctx, `SELECT t IS NOT NULL, coalesce(obj_description(t, 'pg_class'), '') FROM to_regclass($1) AS t`, s.table).Scan(&exists, &comment)
		if err != nil {
			return err
		}
		if exists {
			return checkLayout(s.table, comment)
		}
		_, err = tx.Exec(ctx, fmt.Sprintf("CREATE TABLE %s (%s); COMMENT ON TABLE %[1]s IS '%[3]s%[4]d'", s.table,
			joinColumns(func(i int) string { return columns[i].name + " " + columns[i].postgres + " " + columns[i].constraint }), layoutMarker, tableLayout))
		return err
	})
}

func classifyPostgres(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return classifyTLS(err)
	case strings.HasPrefix(e.Code, "28"):
		return refusal.Setting(err, "check the user, the password and pg_hba.conf")
	case e.Code == "3D000" || e.Code == "3F000":
		return refusal.Setting(err, "create that database or schema, or name another")
	case e.Code == "42501":
		return refusal.Setting(err, "grant SELECT and INSERT on the table, and CREATE on the schema until the table exists")
	case e.Code == "42704" || e.Code == "22023":
		return refusal.Setting(err, "check the URL's parameters")
	case strings.HasPrefix(e.Code, "42") || e.Code == "0A000":
		return refusal.Setting(err, "name a new table with table=, and auditfeed will create it")
	}
	return err
}

func (s *postgres) Close() error {
	if s.conn == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	defer func() { s.conn = nil }()
	return s.conn.Close(ctx)
}
