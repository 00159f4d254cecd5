package ddl

import (
	"slices"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// unmatchedColumn is a dropped or an added column.
type unmatchedColumn struct {
	*schemas.Column
	follows int // the kept column before it, or -1
}

// findRenames pairs dropped columns with added ones, by the best evidence first: a
// rename that is half published, then the catalog's ids or the warehouse's history,
// and last, as an unconfirmed guess, the same type in the same place.
func findRenames(was *table, now []schemas.Column, kept []int, history []source.Alteration) (renames []rename) {
	if was.Partial {
		return nil // a column that looks added may have been there all along
	}
	var dropped, added []unmatchedColumn
	for i, follows := 0, -1; i < len(was.Columns); i++ {
		if slices.Contains(kept, i) {
			follows = i
		} else {
			dropped = append(dropped, unmatchedColumn{&was.Columns[i], follows})
		}
	}
	for j, follows := 0, -1; j < len(now); j++ {
		if kept[j] >= 0 {
			follows = kept[j]
		} else {
			added = append(added, unmatchedColumn{&now[j], follows})
		}
	}
	pair := func(from *schemas.Column, confirmed bool, fits func(to unmatchedColumn) bool) bool {
		j := slices.IndexFunc(added, fits)
		if j >= 0 {
			renames = append(renames, rename{*from, added[j].ColumnName, confirmed})
			added = slices.Delete(added, j, j+1)
		}
		return j >= 0
	}

	for _, begun := range was.Renames {
		pair(&begun.From, begun.Confirmed, func(to unmatchedColumn) bool {
			return sameID(&begun.From, to.Column) || begun.To == to.ColumnName && !differentIDs(&begun.From, to.Column)
		})
	}
	dropped = slices.DeleteFunc(dropped, func(from unmatchedColumn) bool {
		name := nameAfterRenames(history, from.ColumnName)
		return pair(from.Column, true, func(to unmatchedColumn) bool {
			return sameID(from.Column, to.Column) || name == to.ColumnName && !differentIDs(from.Column, to.Column)
		})
	})
	for _, from := range dropped {
		pair(from.Column, false, func(to unmatchedColumn) bool {
			return from.follows == to.follows && sameType(from.Column, to.Column) && !differentIDs(from.Column, to.Column)
		})
	}
	return renames
}

// nameAfterRenames returns what a column is called after the renames in history.
func nameAfterRenames(history []source.Alteration, name string) string {
	for _, a := range history {
		if a.RenamedFrom == name && len(a.Columns) > 0 {
			name = a.Columns[0]
		}
	}
	return name
}
