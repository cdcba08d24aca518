package bench

import (
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// The workloads here time the control plane. Their client shares its core, and is in the figures.

func milliseconds(name string) Metric { return Metric{Name: name, Unit: "ms", LowerIsBetter: true} }

func controlWorkloads() []Workload {
	return []Workload{
		{Name: "flow-mods", About: "100,000 flows: added one by one, dumped, and added in one bundle", run: flowMods,
			metrics: []Metric{milliseconds("add"), {Name: "their memory", Unit: "MiB", LowerIsBetter: true}, milliseconds("dump"), milliseconds("bundle")}},
		{Name: "transactions", About: "10,000 transactions of one row, 100 at a time", metrics: []Metric{milliseconds("all")},
			run: func(s *subject) []float64 { return s.transactions(10_000, 0) }},
		{Name: "monitors", About: "2,000 such transactions, until 100 monitors have seen them", metrics: []Metric{milliseconds("all")},
			run: func(s *subject) []float64 { return s.transactions(2000, 100) }},
		{Name: "add-port", About: "20 ports added in turn to a bridge of 1,000", metrics: []Metric{milliseconds("each")}, run: addPort},
	}
}

// timed returns the milliseconds that the steps take.
func timed(steps func()) float64 {
	began := time.Now()
	steps()
	return time.Since(began).Seconds() * 1000
}

func flowMods(s *subject) []float64 {
	const bundleFlags = openflow.BundleAtomic | openflow.BundleOrdered
	s.addSwitch(2)
	conn, rules := s.controller(bridge), s.parseRules(filters(100_000))
	if s.err != nil {
		return nil
	}
	// Send only queues a message, and a barrier skips other replies, so neither encoding nor decoding is timed.
	barrier := func() { s.check(conn.Barrier(s.ctx)) }
	for _, rule := range rules {
		conn.Send(rule)
	}
	empty := s.memory()
	add := timed(barrier)
	memory := s.memory() - empty
	conn.Send(&openflow.FlowStatsRequest{FlowFilter: *openflow.AllFlows()})
	dump := timed(barrier)

	conn.Send(&openflow.FlowMod{Command: openflow.FlowDelete, FlowFilter: *openflow.AllFlows(), BufferID: openflow.NoBuffer})
	barrier()
	for _, rule := range rules {
		conn.Send(&openflow.BundleAdd{Flags: bundleFlags, Message: conn.Codec.Append(nil, 0, rule)})
	}
	commit := &openflow.BundleControl{Type: openflow.BundleCommitRequest, Flags: bundleFlags}
	bundle := timed(func() { s.check(ofclient.Request[openflow.BundleControl](s.ctx, conn, commit, nil)) })
	return []float64{add, memory, dump, bundle}
}

// transactions change a table that no bridge uses, so that they time the database alone.
func (s *subject) transactions(count, monitors int) []float64 {
	const table, writers = "Queue", 100
	ids := func(n int) any { return client.Map(options{"n": fmt.Sprint(n)}) }
	watchers := make([]*client.Client, monitors)
	for i := range watchers {
		if watchers[i] = s.dialDatabase(); s.err == nil {
			// As a plain call, so that the updates are read but not decoded into a replica.
			_, err := watchers[i].Call(s.ctx, "monitor_cond", rootTable, "watcher", map[string][]client.Interest{table: {{}}})
			s.check(err)
		}
	}
	if s.err != nil {
		return nil
	}
	return []float64{timed(func() {
		var work errgroup.Group
		for writer := range writers {
			work.Go(func() (err error) {
				for n := writer; n < count && err == nil; n += writers {
					_, err = s.db.Transact(s.ctx, rootTable, client.Insert(table, client.Row{"external_ids": ids(n)}))
				}
				return err
			})
		}
		s.check(work.Wait())
		for _, watcher := range watchers {
			// The reply to a transaction follows the updates that are due.
			work.Go(func() error { _, err := watcher.Transact(s.ctx, rootTable); return err })
		}
		s.check(work.Wait())
	})}
}

func addPort(s *subject) []float64 {
	const present, added = 1000, 20
	ports := make([]iface, present+added)
	for i := range ports {
		ports[i] = iface{name: fmt.Sprint("patch", i), kind: "patch", options: options{"peer": fmt.Sprint("patch", i^1)}}
	}
	s.addBridge(bridge)
	s.addPorts(bridge, ports[:present]...)
	return []float64{timed(func() {
		for _, port := range ports[present:] {
			s.commit(insertPorts(bridge, port)...)
		}
	}) / added}
}
