package consumer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditfeed/auditfeed/internal/kafka"
	"github.com/auditfeed/auditfeed/internal/retry"
)

const (
	commitEvery = 500 * time.Millisecond
	// lastCommitWait is how long the commit at the end of a round may take.
	lastCommitWait = 5 * time.Second
)

// member is a read as part of a consumer group. Each generation is a round.
type member struct {
	*read
	group     *kafka.Group
	mine      []kafka.Partition
	committed map[kafka.Partition]kafka.Commit
	awaited   string // what ends the metadata of this round's commits
}

var errCaughtUp = errors.New("caught up")

func (m *member) round(ctx context.Context, all []kafka.Partition) error {
	share, err := m.group.Join(ctx, kafka.Member{Topics: m.topics()}, kafka.Assignor{Name: "roundrobin", Assign: m.assign})
	if err != nil {
		return err
	}
	m.mine, m.committed = share.Partitions, nil
	g, roundCtx := errgroup.WithContext(ctx)
	g.Go(func() error { return m.group.Stay(roundCtx) })
	g.Go(func() error {
		others, err := m.goals(roundCtx, all)
		if err != nil {
			return err
		}
		if err := m.recallAwaited(roundCtx, all); err != nil {
			return err
		}
		cursors, err := m.resume(roundCtx)
		if err != nil {
			return err
		}
		g.Go(func() error { return m.keepCommitting(roundCtx) })
		if err := m.drive(roundCtx, cursors); err != nil || m.opts.Follow {
			return err
		}
		return cmp.Or(m.await(roundCtx, others), errCaughtUp)
	})
	err = g.Wait()

	commitCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastCommitWait)
	defer cancel()
	commitErr := m.commit(commitCtx)
	if errors.Is(err, errCaughtUp) {
		return commitErr
	}
	if commitErr != nil {
		m.feed.Log.Warn("the last events that were handled will come again", "group", m.opts.Group, "error", commitErr)
	}
	return err
}

// goals returns, for a bounded read, the present end of the others' partitions.
func (m *member) goals(ctx context.Context, all []kafka.Partition) (ends map[kafka.Partition]int64, err error) {
	ends = map[kafka.Partition]int64{}
	for _, p := range all {
		if m.opts.Follow || slices.Contains(m.mine, p) {
			continue
		}
		if _, ends[p], err = m.feed.Records.Bounds(ctx, p); err != nil {
			return nil, err
		}
	}
	return ends, nil
}

// await stays until the others have reached their goals. One of them may be dead
// already, and then this member gets its share in the next round.
func (m *member) await(ctx context.Context, goals map[kafka.Partition]int64) error {
	for len(goals) > 0 {
		committed, err := m.group.Committed(ctx, slices.Collect(maps.Keys(goals)))
		if err != nil {
			return err
		}
		for p, c := range committed {
			if c.Offset < goals[p] { // which may be for good: no commit passes the last seal
				if err := m.peek(ctx, p, c); errors.Is(err, errBehind) {
					continue
				} else if err != nil {
					return err
				}
			}
			delete(goals, p)
		}
		if len(goals) > 0 {
			if err := retry.Sleep(ctx, commitEvery); err != nil {
				return err
			}
		}
	}
	return nil
}

var errBehind = errors.New("a batch follows the group's position")

// peek returns errBehind if there is anything to handle after a commit.
func (m *member) peek(ctx context.Context, p kafka.Partition, c kafka.Commit) error {
	x := &read{
		feed: m.feed, streams: m.streams, reached: map[kafka.Partition]Position{p: committedAt(p, c)},
		opts:   Options{OnProblem: func(Problem) error { return nil }},
		handle: func(context.Context, *Batch) error { return errBehind },
	}
	return x.alone(ctx, []kafka.Partition{p})
}

func committedAt(p kafka.Partition, c kafka.Commit) Position {
	chain, _, _ := strings.Cut(c.Metadata, awaits)
	return Position{Topic: p.Topic, Partition: p.Index, Offset: c.Offset, Chain: chain}
}

// awaits comes between a commit's chain and the streams that had no topic yet.
const awaits = ";awaits="

// recallAwaited keeps Latest from skipping a topic that was created while no member
// ran. Kafka keeps no position in a topic that does not exist, so the commits in the
// others name its stream, until all its partitions have one. That the group has
// some position would not be enough: at a first start, it may be another member's.
func (m *member) recallAwaited(ctx context.Context, all []kafka.Partition) error {
	if !m.opts.Latest {
		return nil
	}
	committed, err := m.group.Committed(ctx, all)
	if err != nil {
		return err
	}
	var named, awaited []string
	for _, c := range committed {
		_, streams, _ := strings.Cut(c.Metadata, awaits)
		named = append(named, strings.Split(streams, ",")...)
	}
	late := func(p kafka.Partition) bool {
		_, has := committed[p]
		return !has && slices.Contains(named, m.streams[p.Topic])
	}
	m.known = slices.DeleteFunc(slices.Clone(m.known), late)
	for _, topic := range m.topics() {
		its := slices.DeleteFunc(slices.Clone(all), func(p kafka.Partition) bool { return p.Topic != topic })
		if len(its) == 0 || slices.ContainsFunc(its, late) {
			awaited = append(awaited, m.streams[topic])
		}
	}
	if m.awaited = ""; len(awaited) > 0 {
		m.awaited = awaits + strings.Join(awaited, ",")
	}
	return nil
}

// resume starts from the group's positions. Where it has none, the start is
// committed at once: "latest" must not move on if this process dies.
func (m *member) resume(ctx context.Context) ([]*cursor, error) {
	committed, err := m.group.Committed(ctx, m.mine)
	if err != nil {
		return nil, err
	}
	for p, c := range committed {
		m.reach(p, committedAt(p, c))
	}
	m.committed = committed
	cursors, err := m.place(ctx, m.mine)
	if err != nil {
		return nil, err
	}
	return cursors, m.commit(ctx)
}

func (m *member) keepCommitting(ctx context.Context) (err error) {
	for err == nil {
		if err = retry.Sleep(ctx, commitEvery); err == nil {
			err = m.commit(ctx)
		}
	}
	return err
}

func (m *member) commit(ctx context.Context) error {
	if m.committed == nil {
		return nil // the round ended before it knew where the group stands
	}
	moved := map[kafka.Partition]kafka.Commit{}
	for _, p := range m.mine {
		at, ok := m.at(p)
		c := kafka.Commit{Offset: at.Offset, Metadata: at.Chain + m.awaited}
		if old, had := m.committed[p]; ok && (!had || c != old) {
			moved[p] = c
		}
	}
	if len(moved) == 0 {
		return nil
	}
	err := m.group.Commit(ctx, moved)
	if err == nil {
		maps.Copy(m.committed, moved)
	}
	return err
}

// assign deals each topic's partitions to its subscribers in turn.
func (m *member) assign(ctx context.Context, members []kafka.Member) ([]kafka.Share, error) {
	var topics []string
	for _, other := range members {
		topics = append(topics, other.Topics...)
	}
	slices.Sort(topics)
	all, err := m.partitions(ctx, slices.Compact(topics))
	shares := make([]kafka.Share, len(members))
	turn := 0
	for _, p := range all {
		for !slices.Contains(members[turn].Topics, p.Topic) {
			turn = (turn + 1) % len(members)
		}
		shares[turn].Partitions = append(shares[turn].Partitions, p)
		turn = (turn + 1) % len(members)
	}
	return shares, err
}
