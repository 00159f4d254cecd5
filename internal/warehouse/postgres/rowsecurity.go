package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditfeed/auditfeed/internal/refusal"
	"github.com/auditfeed/auditfeed/internal/warehouse"
	"github.com/auditfeed/auditfeed/source"
)

// rowSecurityQuerier refuses a statement from which row-level security may hide rows.
//
// A check before the read would not do, since a policy can come between the two.
// Instead, sessions have row_security off, with which the server fails any statement
// that a policy applies to, also through a view. That costs nothing, but it also fails
// a role whose policy lets it see every row. So after the first such failure,
// statements take a longer way, in one transaction:
//
//  1. Lock the statement's tables, by running it for no rows. Their policies cannot
//     change until the transaction ends.
//  2. Leave row_security on only if none of the locked tables may hide a row.
//  3. Run the statement.
type rowSecurityQuerier struct {
	querier
	metPolicy atomic.Bool
}

func (q *rowSecurityQuerier) Query(ctx context.Context, sql string, each warehouse.RowFunc) error {
	var began bool
	track := func(fields []source.Field, cells [][]byte) error {
		began = true
		return each(fields, cells)
	}
	if !q.metPolicy.Load() {
		err := q.querier.Query(ctx, sql, track)
		if began || !isRowSecurity(err) {
			return err
		}
		q.metPolicy.Store(true)
	}
	var hiding string
	err := q.transact(ctx,
		statement{sql: "SELECT set_config('row_security', 'on', true)"},
		statement{sql: "SELECT FROM (" + sql + ") q WHERE false"},
		statement{checkLockedTables, func(_ []source.Field, cells [][]byte) error {
			hiding = string(cells[0])
			return nil
		}},
		statement{sql, track})
	if !began && isRowSecurity(err) {
		return hiddenRows(hiding)
	}
	return err
}

// isRowSecurity goes by the server's routine, as the code is that of any missing grant.
func isRowSecurity(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == insufficientPrivilege && e.Routine == "check_enable_rls"
}

func hiddenRows(tables string) error {
	return refusal.Setting(fmt.Errorf("row-level security may hide rows of %s", tables),
		"run ALTER ROLE … BYPASSRLS, or CREATE POLICY … FOR SELECT TO … USING (true) with no restrictive policy, for auditfeed's role and the owner of any view that it reads")
}

// checkLockedTables is step 2. It gives the names of the tables that may hide rows
// from this role, or from the owner of a locked view, whose policies apply within it.
var checkLockedTables = `WITH locked AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
	SELECT string_agg(DISTINCT c.relnamespace::regnamespace || '.' || c.relname, ', '), set_config('row_security', (count(*) = 0)::text, true)
	FROM pg_class c, pg_roles r WHERE c.oid IN (TABLE locked) AND c.relrowsecurity
	AND (r.rolname = current_user OR r.oid IN (SELECT v.relowner FROM pg_class v JOIN pg_rewrite w ON w.ev_class = v.oid
		JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid WHERE v.oid IN (TABLE locked) AND d.refobjid = c.oid))
	AND NOT (r.rolsuper OR r.rolbypassrls OR pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)
	AND NOT ` + policiesShowAll("r.oid")

// policiesShowAll is the condition that the policies of the table c let a role see every
// row: a permissive one is USING (true), and no restrictive one is anything else. It
// takes no lock, as pg_get_expr would if it were told the table.
func policiesShowAll(role string) string {
	return strings.ReplaceAll(`(SELECT coalesce(bool_or(polpermissive AND always) AND bool_and(polpermissive OR always), false)
		FROM (SELECT polpermissive, CASE WHEN polqual::text LIKE '{CONST %' THEN pg_get_expr(polqual, 0) = 'true' ELSE false END AS always
			FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL
			AND EXISTS (SELECT FROM unnest(polroles) g WHERE CASE g WHEN 0 THEN true ELSE pg_has_role($role, g, 'USAGE') END)) p)`, "$role", role)
}
