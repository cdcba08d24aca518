package xlate

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Record reports to a journal the packets that the visit was credited with.
func (v *Visit) Record(j *table.Journal, packets, bytes uint64) {
	switch {
	case v.Uncounted:
	case v.Rule == nil:
		j.CountTable(v.Table, packets, 0)
	default:
		j.CountTable(v.Table, packets, packets)
		j.CountRule(v.Rule, packets, v.sizing.of(packets, bytes))
	}
}

// RecordEffect reports to a journal the packets that an effect was credited with,
// if it is one whose work outlasts a restart.
func RecordEffect(j *table.Journal, effect Effect, packets, bytes uint64) {
	if r, ok := effect.(resized); ok {
		effect, bytes = r.Effect, r.of(packets, bytes)
	}
	if rule, ok := effect.(*refresher); ok {
		j.CountRule((*table.Rule)(rule), 0, 0)
	}
	visitCounters(effect, func(c *openflow.Counter) { j.Count(c, packets, bytes) })
}

func visitCounters(effect Effect, visit func(*openflow.Counter)) {
	switch e := effect.(type) {
	case groupEffect:
		e.group.VisitCounters(e.begin, e.end, visit)
	case *counter:
		visit((*openflow.Counter)(e))
	}
}

// Account is a place where packets count, as a journal has named it.
type Account struct {
	table.Account
	sizing
}

// announceAccount begins an account. Zero ends a list of them.
func (s sizing) announceAccount(j *table.Journal) {
	j.Uint(1 + (uint64(s.most)<<16 | uint64(uint16(s.extra))))
}

// WriteAccount adds the visit to a list of accounts.
func (v *Visit) WriteAccount(j *table.Journal) {
	if !v.Uncounted {
		v.sizing.announceAccount(j)
		j.VisitAccount(v.Table, v.Rule)
	}
}

// EndAccounts adds the counters of effects to a list of accounts, and ends it.
func EndAccounts(j *table.Journal, effects []Effect) {
	for _, effect := range effects {
		r, ok := effect.(resized)
		if !ok {
			r.Effect = effect
		}
		visitCounters(r.Effect, func(c *openflow.Counter) {
			r.announceAccount(j)
			j.CounterAccount(c)
		})
	}
	j.Uint(0)
}

// ReadAccounts reads a list of accounts.
func ReadAccounts(p *table.Replay) (accounts []Account) {
	for word := p.Uint(); word != 0; word = p.Uint() {
		accounts = append(accounts, Account{p.Account(), sizing{most: uint16((word - 1) >> 16), extra: int16(word - 1)}})
	}
	return accounts
}

// Credit counts packets in the account, once the whole journal has been replayed.
func (a Account) Credit(p *table.Replay, packets, bytes uint64, now time.Time) {
	p.CreditAccount(a.Account, packets, a.of(packets, bytes), now)
}

// InheritIDs gives states that are yet to be made the IDs that an earlier process had for their names.
func (dp *Datapath) InheritIDs(ids map[uint64]uint32) { dp.states.inherited = ids }

// Secret returns what marks this datapath's continuations. A successor that is
// given the same one can resume packets whose states its megaflows bring back.
func (dp *Datapath) Secret() *[12]byte { return &dp.states.secret }

// StableID hashes names to a number that every control process derives alike.
func StableID(names ...string) uint32 { return uint32(stableHash(names...)) }

func stableHash(names ...string) (hash uint64) {
	for _, name := range names {
		hash = spread.Mix(hashBytes(hash, []byte(name)), 0)
	}
	return hash
}
