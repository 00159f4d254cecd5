package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/auditfeed/auditfeed/schemas"
)

const (
	maxQuoted = 20  // rows in one notice
	maxJobID  = 256 // bytes; Hevo's are UUIDs
)

func usableJobID(jobID string) bool {
	return strings.TrimSpace(jobID) != "" && len(jobID) <= maxJobID
}

// unreadableRows is the rows of one read that have no usable job_id.
type unreadableRows struct {
	count  int
	sum    uint64 // of the rows' hashes, so that their order does not matter
	quoted []string
}

func (u *unreadableRows) add(row string) {
	u.count++
	if row == "" {
		return
	}
	hash := sha256.Sum256([]byte(row))
	u.sum += binary.BigEndian.Uint64(hash[:])
	if len(u.quoted) < maxQuoted {
		u.quoted = append(u.quoted, row)
	}
}

// publishUnreadable gives one notice for each different set of such rows.
func (p *poll) publishUnreadable(ctx context.Context, origin string, u *unreadableRows) error {
	hash := sha256.Sum256(fmt.Appendf(nil, "unreadable %q %d", origin, u.sum))
	id := stateID(hash[:len(stateID{})])
	if u.count == 0 || p.state.has(p.opts.Name, id) {
		return nil
	}
	p.opts.Log.Warn("rows have no usable job_id", "source", p.opts.Name, "origin", origin, "rows", u.count)
	summary := fmt.Sprintf("Rows without a usable job_id are not published: %d in all, %d quoted here.", u.count, len(u.quoted))
	return p.out.Append(ctx, &schemas.Event{
		Kind: schemas.KindNotice, EventKey: p.opts.Name + "/" + origin, Origin: &origin, Backfill: p.backfill,
		Notice: &schemas.Notice{
			NoticeType: schemas.NoticeUnreadable, SubjectID: new(id.String()),
			Detail: strings.Join(append([]string{summary}, u.quoted...), "\n"),
		},
	})
}
