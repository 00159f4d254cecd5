package sigma

import (
	"context"

	"github.com/auditfeed/auditfeed/schemas"
)

// orders says which of the optional columns the table "orders" has. It is nil
// until the table exists.
type orders map[string]bool

var optionalColumns = [][2]string{
	{"discount_code", "VARCHAR(20)"}, {"shipped_at", "TIMESTAMP"}, {"tax_amount", "NUMERIC(12,2)"},
	{"is_gift", "BOOLEAN"}, {"customer_phone", "TEXT"},
}

// StepDDL creates an ordinary table named orders at its first call, and adds or
// drops one of its columns at each later one. It returns the operation, as a DDL
// event names it, and the column.
func (s *Simulator) StepDDL(ctx context.Context) (op, columnName string, err error) {
	if s.orders == nil {
		s.orders = orders{}
		return schemas.OpTableCreated, "", s.commit(ctx, []statement{
			s.ddl("CREATE TABLE %s (order_id BIGINT NOT NULL, customer TEXT, total NUMERIC(12,2), placed_at TIMESTAMP)", "orders"),
		})
	}
	c := pick(s.rand, optionalColumns)
	op, change := schemas.OpColumnAdded, "ADD COLUMN "+c[0]+" "+c[1]
	if s.orders[c[0]] {
		op, change = schemas.OpColumnDropped, "DROP COLUMN "+c[0]
	}
	s.orders[c[0]] = !s.orders[c[0]]
	return op, c[0], s.commit(ctx, []statement{s.ddl("ALTER TABLE %s "+change, "orders")})
}
