package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// While drops are captured, a megaflow that only drops carries the number of the lookup
// that ended its translation. The forwarder hands that back with each frame, so the
// rule is right whatever the frame went through before, and whatever has changed since.

// mostCulprits bounds the rules that one capture keeps alive. Later ones go unnamed.
const mostCulprits = 1 << 16

type culprit struct {
	table *table.Table
	rule  *table.Rule // nil for a miss
}

type culprits struct {
	wanted  int
	numbers map[culprit]datapath.Culprit
	list    []culprit
	earlier datapath.Culprit // the numbers up to this one were those of captures that have ended
}

var blameTag = tagBlame.of(0, 0)

// NameCulprits has translations name them, from the next revalidation until stop is called.
func (dp *Datapath) NameCulprits() (stop func()) {
	c := &dp.culprits
	if c.wanted++; c.wanted == 1 {
		c.numbers = map[culprit]datapath.Culprit{}
		dp.Invalidate(blameTag)
	}
	return func() {
		if c.wanted--; c.wanted == 0 {
			*c = culprits{earlier: c.earlier + datapath.Culprit(len(c.list))}
			dp.Invalidate(blameTag)
		}
	}
}

// Culprit returns the lookup that a number stands for, unless its capture or its bridge is gone.
func (dp *Datapath) Culprit(number datapath.Culprit) (step TraceStep, known bool) {
	c := &dp.culprits
	if at := number - c.earlier - 1; at < datapath.Culprit(len(c.list)) {
		step = TraceStep{Bridge: dp.BridgeOf(c.list[at].table), Visit: Visit{Table: c.list[at].table, Rule: c.list[at].rule}}
	}
	return step, step.Bridge != nil
}

// blame completes a result that does nothing but drop.
func (x *translation) blame() {
	r, drop := x.result, datapath.Drop{Reason: datapath.DropTableMiss}
	if len(r.Actions) == 0 {
		drop.Reason = datapath.DropByRule
	} else if last, drops := r.Actions[0].(datapath.Drop); !drops || last != drop {
		return
	}
	if x.depend(blameTag); x.dp.culprits.wanted == 0 || x.trace != nil {
		return
	}
	for _, lookup := range slices.Backward(r.Lookups) {
		if !lookup.Uncounted {
			drop.Culprit = x.dp.numberOf(culprit{lookup.Table, lookup.Rule})
			r.Actions = append(r.Actions[:0], drop)
			return
		}
	}
}

func (dp *Datapath) numberOf(one culprit) datapath.Culprit {
	dp.memo.Lock()
	defer dp.memo.Unlock()
	c := &dp.culprits
	if c.numbers[one] == 0 && len(c.list) < mostCulprits {
		c.list = append(c.list, one)
		c.numbers[one] = c.earlier + datapath.Culprit(len(c.list))
	}
	return c.numbers[one]
}
