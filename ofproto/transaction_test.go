package ofproto

import (
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

func TestTransactionsAreMergedAndRedundancyIsCounted(t *testing.T) {
	defer goleak.VerifyNone(t)
	c := newClient(t)
	defer c.close()
	const n = 10_000
	c.exchange(routes(n))
	loaded := c.sw.Statistics().Transactions
	if loaded.Committed != n || loaded.Changes != n || loaded.Batches < n/4096 || loaded.Batches > n/10 {
		t.Errorf("after %d flow mods in a row: %+v", n, loaded)
	}
	wipe := codec13.Append(nil, 0, &openflow.FlowMod{Command: openflow.FlowDelete, FlowFilter: *openflow.AllFlows()})
	c.exchange(bundled(slices.Concat(wipe, routes(n+1))))
	want := TransactionStats{Committed: n + 1, Batches: loaded.Batches + 1, Changes: n + 1, Redundant: n}
	if got := c.sw.Statistics().Transactions; got != want {
		t.Errorf("after a bundle that adds one flow and repeats the rest: %+v, want %+v", got, want)
	}
}
