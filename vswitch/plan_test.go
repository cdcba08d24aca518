package vswitch

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// planBench is a database in memory and the snapshot that follows it.
type planBench struct {
	testing.TB
	*snapshot
	db      *ovsdb.Database
	watcher *ovsdb.Watcher
}

func newPlanBench(t testing.TB) *planBench {
	b := &planBench{TB: t, snapshot: newSnapshot(), db: ovsdb.New(Schema())}
	b.watcher = b.db.Watch(watchedTables...)
	t.Cleanup(b.watcher.Close)
	b.edit(func(e editor) { e.insert(switchTable, nil) })
	return b
}

// editor makes the edits that ovs-vsctl would.
type editor struct {
	testing.TB
	*ovsdb.Txn
}

func (b *planBench) commit(edits func(editor)) {
	if err := b.db.Update(func(txn *ovsdb.Txn) error { edits(editor{b, txn}); return nil }); err != nil {
		b.Fatal(err)
	}
}

func (b *planBench) edit(edits func(editor)) *plan {
	b.commit(edits)
	return b.plan(b.watcher.Take(), "/run")
}

func (e editor) insert(table string, values ovsdb.Values) ovsdb.UUID {
	id, err := e.Insert(table, values)
	if err != nil {
		e.Fatal(err)
	}
	return id
}

// named finds a row; the root row's name is "".
func (e editor) named(table, name string) row {
	rows := e.Rows(table)
	if at := slices.IndexFunc(rows, func(r row) bool { return nameOf(r) == name }); at >= 0 {
		return rows[at]
	}
	return nil
}

func (e editor) set(table, name string, values ovsdb.Values) {
	if err := e.Set(table, idOf(e.named(table, name)), values); err != nil {
		e.Fatal(err)
	}
}

func (e editor) link(table, name, column string, id ovsdb.UUID) {
	e.set(table, name, ovsdb.Values{column: ovsdb.Of(append(e.named(table, name).Refs(column), id)...)})
}

func (e editor) unlink(table, name, column string, id ovsdb.UUID) {
	rest := slices.DeleteFunc(e.named(table, name).Refs(column), func(other ovsdb.UUID) bool { return other == id })
	e.set(table, name, ovsdb.Values{column: ovsdb.Of(rest...)})
}

func (e editor) addBridge(name string) {
	e.link(switchTable, "", "bridges", e.insert(bridgeTable, ovsdb.Values{"name": ovsdb.Of(name)}))
}

func (e editor) newPort(name, kind string, options ...string) ovsdb.UUID {
	member := e.insert(interfaceTable, ovsdb.Values{"name": ovsdb.Of(name), "type": ovsdb.Of(kind), "options": keyValues(options...)})
	return e.insert(portTable, ovsdb.Values{"name": ovsdb.Of(name), "interfaces": ovsdb.Of(member)})
}

func (e editor) addPort(bridge, name, kind string, options ...string) {
	e.link(bridgeTable, bridge, "ports", e.newPort(name, kind, options...))
}

func keyValues(pairs ...string) ovsdb.Datum {
	all := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return ovsdb.MapOf(all)
}

// steps spells a plan as +NAME and -NAME, with a letter for the table.
func steps(p *plan) string {
	var words []string
	if p.global {
		words = append(words, "global")
	}
	for prefix, names := range map[string][]string{"-b:": p.removedBridges, "-p:": p.removedPorts, "-i:": p.removedInterfaces} {
		for _, name := range names {
			words = append(words, prefix+name)
		}
	}
	for prefix, rows := range map[string][]row{"+b:": p.bridges, "+p:": p.ports} {
		for _, r := range rows {
			words = append(words, prefix+nameOf(r))
		}
	}
	for _, spec := range p.interfaces {
		words = append(words, "+i:"+spec.name+"@"+spec.bridge)
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func TestPlansHoldOnlyWhatChanged(t *testing.T) {
	b := newPlanBench(t)
	for _, step := range []struct {
		what, want string
		edits      func(editor)
	}{
		{"new bridges", "+b:x +b:y +i:x@x +i:y@y", func(e editor) { e.addBridge("x"); e.addBridge("y") }},
		{"new ports", "+b:x +i:p@x +i:q@x +p:p +p:q", func(e editor) { e.addPort("x", "p", ""); e.addPort("x", "q", "dummy") }},
		{"status and notes", "", func(e editor) {
			e.set(interfaceTable, "p", ovsdb.Values{"ofport": ovsdb.Of[int64](1), "link_state": ovsdb.Of("up"), "external_ids": keyValues("a=b")})
			e.set(switchTable, "", ovsdb.Values{"next_cfg": ovsdb.Of[int64](9)})
		}},
		{"one column", "+i:p@x", func(e editor) { e.set(interfaceTable, "p", ovsdb.Values{"mtu_request": ovsdb.Of[int64](9000)}) }},
		{"a new policer", "+i:q@x +p:q", func(e editor) { e.link(portTable, "q", "qos", e.insert(qosTable, nil)) }},
		{"a changed policer", "+i:q@x +p:q", func(e editor) { e.set(qosTable, "", ovsdb.Values{"type": ovsdb.Of(policerQoS)}) }},
		{"a new controller", "+b:y", func(e editor) { e.link(bridgeTable, "y", "controller", e.insert(controllerTable, nil)) }},
		{"a changed controller", "+b:y", func(e editor) { e.set(controllerTable, "", ovsdb.Values{"target": ovsdb.Of("ptcp:")}) }},
		{"a moved port", "+b:x +b:y +i:p@y +p:p", func(e editor) {
			e.unlink(bridgeTable, "x", "ports", idOf(e.named(portTable, "p")))
			e.link(bridgeTable, "y", "ports", idOf(e.named(portTable, "p")))
		}},
		{"a replaced port", "+b:y +i:p@y +p:p", func(e editor) {
			e.unlink(bridgeTable, "y", "ports", idOf(e.named(portTable, "p")))
			e.addPort("y", "p", "")
		}},
		{"a setting", "global", func(e editor) { e.set(switchTable, "", ovsdb.Values{"other_config": keyValues("pmd-cpu-mask=2")}) }},
		{"a deleted bridge", "-b:x -i:q -i:x -p:q", func(e editor) { e.unlink(switchTable, "", "bridges", idOf(e.named(bridgeTable, "x"))) }},
	} {
		if got := steps(b.edit(step.edits)); got != step.want {
			t.Errorf("%s: planned %q, want %q", step.what, got, step.want)
		}
	}
}

func randomEdit(rng *rand.Rand, e editor) {
	bridge, port := fmt.Sprint("b", rng.IntN(3)), fmt.Sprint("p", rng.IntN(5))
	bridgeRow, portRow := e.named(bridgeTable, bridge), e.named(portTable, port)
	switch choice := rng.IntN(8); {
	case bridgeRow == nil:
		e.addBridge(bridge)
	case choice == 0:
		e.unlink(switchTable, "", "bridges", idOf(bridgeRow))
	case choice == 1:
		e.set(bridgeTable, bridge, ovsdb.Values{"datapath_type": ovsdb.Of([]string{"", dummyDatapath}[rng.IntN(2)])})
	case portRow == nil:
		e.addPort(bridge, port, []string{"internal", "dummy"}[rng.IntN(2)])
	case choice == 2:
		e.set(interfaceTable, port, ovsdb.Values{"mtu_request": ovsdb.Of(1000 + rng.Int64N(9))})
	default: // delete, move or replace it
		for _, other := range e.Rows(bridgeTable) {
			e.unlink(bridgeTable, nameOf(other), "ports", idOf(portRow))
		}
		if choice < 5 {
			e.link(bridgeTable, bridge, "ports", idOf(portRow))
		} else if choice == 5 {
			e.addPort(bridge, port, "internal")
		}
	}
}

func TestPlansAddUpToAFreshStart(t *testing.T) {
	follow := func(state map[string]string, p *plan) map[string]string {
		for _, name := range p.removedInterfaces {
			delete(state, name)
		}
		for _, spec := range p.interfaces {
			state[spec.name] = fmt.Sprint(spec.bridge, idOf(spec.row), idOf(spec.portRow), spec.device)
		}
		return state
	}
	for seed := range uint64(50) {
		rng, b, state := rand.New(rand.NewPCG(seed, 0)), newPlanBench(t), map[string]string{}
		for step := range 30 {
			for range 1 + rng.IntN(4) {
				b.commit(func(e editor) { randomEdit(rng, e) })
			}
			follow(state, b.plan(b.watcher.Take(), "/run"))
			watcher, fresh := b.db.Watch(watchedTables...), newSnapshot()
			want := follow(map[string]string{}, fresh.plan(watcher.Take(), "/run"))
			watcher.Close()
			if !maps.Equal(state, want) || len(b.rows) != len(fresh.rows) || len(b.owners) != len(fresh.owners) || len(b.named) != len(fresh.named) {
				t.Fatalf("seed %d, step %d: the plans gave another state:\n%s", seed, step, cmp.Diff(want, state))
			}
		}
	}
}

func TestColumnsBecomeDeviceSettings(t *testing.T) {
	p := newPlanBench(t).edit(func(e editor) {
		e.addBridge("x")
		e.set(switchTable, "", ovsdb.Values{"other_config": keyValues("vhost-sock-dir=guests")})
		e.addPort("x", "vm", "dpdkvhostuser")
		e.addPort("x", "nic", "dpdk", "dpdk-devargs= 0000:01:00.0\r\n", "n_rxq=4", "n_txq_desc=512", "rx-flow-ctrl=TRUE", "n_rxq_desc=many")
		e.set(interfaceTable, "nic", ovsdb.Values{
			"mtu_request": ovsdb.Of[int64](9000), "other_config": keyValues("pmd-rxq-affinity=0:3, 2:7"),
			"ingress_policing_rate": ovsdb.Of[int64](800), "ingress_policing_kpkts_rate": ovsdb.Of[int64](2), "ingress_policing_kpkts_burst": ovsdb.Of[int64](1),
		})
		e.link(portTable, "nic", "qos", e.insert(qosTable, ovsdb.Values{"type": ovsdb.Of(policerQoS), "other_config": keyValues("cir=5000", "cbs=2048")}))
	})
	var got []datapath.PortConfig
	for _, spec := range p.interfaces {
		got = append(got, spec.device)
	}
	want := []datapath.PortConfig{
		{Name: "x", Type: datapath.Internal},
		{Name: "vm", Type: datapath.VhostUser, SocketPath: "/run/guests/vm"},
		{
			Name: "nic", Type: datapath.DPDK, Devargs: "0000:01:00.0", MTU: 9000, RxQueues: 4, TxDescriptors: 512,
			FlowControl: datapath.FlowControl{Rx: true}, Affinity: map[int]int{0: 3, 2: 7},
			Ingress: datapath.Policer{BytesPerSecond: 100_000, BurstBytes: 1_000_000, PacketsPerSecond: 2000, BurstPackets: 1000},
			Egress:  datapath.Policer{BytesPerSecond: 5000, BurstBytes: 2048},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestForwarderSettings(t *testing.T) {
	b := newPlanBench(t)
	read := func(pairs ...string) (datapath.Settings, error) {
		b.edit(func(e editor) { e.set(switchTable, "", ovsdb.Values{"other_config": keyValues(pairs...)}) })
		return forwarderSettings(b.root, []int{5})
	}
	if got, err := read(); err != nil || !cmp.Equal(got, datapath.DefaultSettings()) {
		t.Errorf("no settings gave %+v, %v", got, err)
	}
	got, err := read("pmd-cpu-mask=0x10000000000000006", "pmd-maxsleep=0", "vlan-limit=0", "dpdk-init=try", "pmd-auto-lb-rebal-interval=3")
	if err != nil || !slices.Equal(got.Cores, []int{1, 2, 64}) || got.MaxSleep != 0 || got.VLANs != 2 || !got.StartDPDK || got.RebalanceGap != 3*time.Minute {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, mask := range []string{"zz", "-1", "1,2", "0x"} {
		if got, err := read("pmd-cpu-mask=" + mask); err == nil || !strings.Contains(err.Error(), "hexadecimal") || !slices.Equal(got.Cores, []int{5}) {
			t.Errorf("mask %q gave cores %v, %v", mask, got.Cores, err)
		}
	}
}

func TestFindingsAreReportedOnceAndByName(t *testing.T) {
	b := newPlanBench(t)
	config := []string{"pmd-cpu-maks=3", "vlan-limit=abc", "hw-offload=true", "smc-enable=true", "ovn-anything=1", "dpdk-init=true"}
	p := b.edit(func(e editor) {
		e.set(switchTable, "", ovsdb.Values{"other_config": keyValues(config...)})
		e.addBridge("x")
		e.set(bridgeTable, "x", ovsdb.Values{"other_config": keyValues("hwaddr=01:00:00:00:00:01")})
		e.link(bridgeTable, "x", "auto_attach", e.insert("AutoAttach", nil))
		e.link(switchTable, "", "manager_options", e.insert(managerTable, ovsdb.Values{"target": ovsdb.Of("punix:m"), "other_config": keyValues("dscp=64")}))
		e.addPort("x", "p", "dummy", "peer=q")
		e.set(interfaceTable, "p", ovsdb.Values{"mtu_request": ovsdb.Of[int64](7), "cfm_mpid": ovsdb.Of[int64](1), "other_config": keyValues("cfm_interval=1")})
	})
	var got []string
	for _, f := range p.findings {
		got = append(got, fmt.Sprint(f.harmless, " ", f.text))
	}
	slices.Sort(got)
	want := []string{
		`false Bridge "x": auto_attach is refused: AutoAttach is not implemented`,
		`false Bridge "x": other_config:hwaddr="01:00:00:00:00:01" is refused: use a unicast Ethernet address, such as 02:00:00:00:00:01`,
		`false Interface "p": cfm_mpid is refused: CFM is not implemented`,
		`false Interface "p": mtu_request=7 is refused: use 68 to 65535`,
		`false Interface "p": options:peer="q" is refused: it is for type patch, not dummy`,
		`false Interface "p": other_config:cfm_interval="1" is refused: CFM is not implemented`,
		`false Manager "punix:m": other_config:dscp="64" is refused: use a whole number from 0 to 63`,
		`false Open_vSwitch: other_config:hw-offload="true" is refused: not implemented`,
		`false Open_vSwitch: other_config:pmd-cpu-maks="3" is unknown; did you mean pmd-cpu-mask?`,
		`false Open_vSwitch: other_config:vlan-limit="abc" is refused: use a whole number from 0 to 2147483647`,
		`true Open_vSwitch: other_config:smc-enable="true" has no effect: there is no signature match cache`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	p = b.edit(func(e editor) {
		e.set(switchTable, "", ovsdb.Values{"other_config": keyValues(append(config, "pmd-cpu-mask=3")...)})
		e.set(bridgeTable, "x", ovsdb.Values{"fail_mode": ovsdb.Of("secure")})
	})
	if len(p.findings) > 0 {
		t.Errorf("reported again: %v", p.findings)
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range []string{"0x6", "0:3,1:7", "02:00:00:00:00:01", "TRUE", "-1", "../x", "10.0.0.1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, rules := range keyRules {
			for key, rule := range rules {
				if rule.check != nil {
					if err := rule.check(value); err != nil && err.Error() == "" {
						t.Errorf("%s=%q is refused with no reason", key, value)
					}
				}
			}
		}
	})
}

func BenchmarkPlanOnePort(b *testing.B) {
	for _, size := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprint(size, "-ports"), func(b *testing.B) {
			bench := newPlanBench(b)
			bench.edit(func(e editor) {
				e.addBridge("x")
				var ports []ovsdb.UUID
				for n := range size {
					ports = append(ports, e.newPort(fmt.Sprint("p", n), "dummy"))
				}
				e.set(bridgeTable, "x", ovsdb.Values{"ports": ovsdb.Of(ports...)})
			})
			bench.commit(func(e editor) { e.addPort("x", "new", "dummy") })
			add, remove := bench.watcher.Take(), []ovsdb.Change(nil)
			for _, c := range add {
				remove = append(remove, ovsdb.Change{Old: c.New, New: c.Old})
			}
			for b.Loop() {
				bench.plan(add, "/run")
				bench.plan(remove, "/run")
			}
		})
	}
}
