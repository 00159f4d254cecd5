package ddl

import (
	"slices"

	"github.com/auditfeed/auditfeed/schemas"
	"github.com/auditfeed/auditfeed/source"
)

// stray is a dropped or an added column.
type stray struct {
	*schemas.Column
	slot int // which kept column it follows, or -1
}

// findRenames pairs dropped columns with added ones, by the best evidence first.
func findRenames(was *table, now []schemas.Column, kept []int, history []source.Alteration) (renames []rename) {
	if was.Partial {
		return nil // a column that looks added may have been there all along
	}
	var dropped, added []stray
	for i, slot := 0, -1; i < len(was.Columns); i++ {
		if slices.Contains(kept, i) {
			slot = i
		} else {
			dropped = append(dropped, stray{&was.Columns[i], slot})
		}
	}
	for j, slot := 0, -1; j < len(now); j++ {
		if kept[j] >= 0 {
			slot = kept[j]
		} else {
			added = append(added, stray{&now[j], slot})
		}
	}
	claim := func(from *schemas.Column, confirmed bool, fits func(to stray) bool) bool {
		j := slices.IndexFunc(added, fits)
		if j >= 0 {
			renames = append(renames, rename{*from, added[j].ColumnName, confirmed})
			added = slices.Delete(added, j, j+1)
		}
		return j >= 0
	}

	for _, begun := range was.Renames {
		claim(&begun.From, begun.Confirmed, func(to stray) bool {
			return sameID(&begun.From, to.Column) || begun.To == to.ColumnName && !differentIDs(&begun.From, to.Column)
		})
	}
	dropped = slices.DeleteFunc(dropped, func(from stray) bool {
		name := renamedBy(history, from.ColumnName)
		return claim(from.Column, true, func(to stray) bool {
			return sameID(from.Column, to.Column) || name == to.ColumnName && !differentIDs(from.Column, to.Column)
		})
	})
	for _, from := range dropped {
		claim(from.Column, false, func(to stray) bool {
			return from.slot == to.slot && sameShape(from.Column, to.Column) && !differentIDs(from.Column, to.Column)
		})
	}
	return renames
}

// renamedBy returns what a column is called after the renames in history.
func renamedBy(history []source.Alteration, name string) string {
	for _, a := range history {
		if a.RenamedFrom == name && len(a.Columns) > 0 {
			name = a.Columns[0]
		}
	}
	return name
}
