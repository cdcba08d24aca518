package vswitch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/sampling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// datapathVersion is what clients expect of a datapath that is no kernel module.
const datapathVersion = "<built-in>"

type bridge struct {
	name      string
	row       row
	openflow  *ofproto.Bridge // nil while the bridge cannot be made
	mirrorErr error           // as last logged
	problem   error           // why not, or which of its settings are refused

	interfaces map[string]*iface
	internals  map[string]*iface // follow the bridge's MTU
	donors     map[string]*iface // have an address that the bridge may take
	waiting    map[uint16]*iface // for the number that they requested
	ofports    *ofports
	mtus       map[int]int // how many external devices have each MTU

	ownMAC, mac [6]byte
	mtu         int
	datapathID  uint64

	controllers map[ovsdb.UUID]controllerState // as last reported
	bridgeSampling
}

func newBridge(r row) *bridge {
	return &bridge{
		name: nameOf(r), ownMAC: derivedMAC(r), ofports: newOfports(), mtus: map[int]int{},
		interfaces: map[string]*iface{}, internals: map[string]*iface{}, donors: map[string]*iface{}, waiting: map[uint16]*iface{},
	}
}

// derivedMAC makes up a local address that outlasts restarts, as the row does.
func derivedMAC(r row) [6]byte {
	id := idOf(r)
	id[0] = id[0]&^1 | 2
	return [6]byte(id[:6])
}

func (s *Switch) removeBridge(b *bridge) {
	if b == nil {
		return
	}
	if b.openflow != nil {
		b.openflow.Delete()
		b.openflow, s.pending.sync = nil, true
	}
	s.Samples.Configure(b.name, sampling.Config{})
	delete(s.bridges, b.name)
	delete(s.pending.bridges, b.name)
	s.log.Info("deleted bridge", zap.String("bridge", b.name))
}

func (s *Switch) configureBridge(b *bridge) {
	if mac := s.chooseMAC(b); mac != b.mac {
		b.mac = mac
		if local := b.internals[b.name]; local != nil {
			s.pending.interfaces[b.name] = local
		}
	}
	if mtu := b.smallestMTU(); mtu != b.mtu {
		b.mtu = mtu
		maps.Copy(s.pending.interfaces, b.internals)
	}
	b.datapathID = keyDatapathID.or(b.row, binary.BigEndian.Uint64(append([]byte{0, 0}, b.mac[:]...)))

	config, refused := s.bridgeConfig(b)
	err := errors.Join(refused, s.giveToOpenFlow(b, config))
	if err != nil && !sameError(err, b.problem) {
		s.log.Warn("cannot apply all of a bridge's settings", zap.String("bridge", b.name), zap.Error(err))
	}
	b.problem, s.pending.sync = err, true
}

func sameError(a, b error) bool { return errorText(a) == errorText(b) }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func (s *Switch) giveToOpenFlow(b *bridge, config ofproto.BridgeConfig) (err error) {
	if b.openflow != nil {
		return b.openflow.Configure(config)
	}
	if b.openflow, err = s.OpenFlow.AddBridge(b.name, config); b.openflow != nil {
		s.log.Info("added bridge", zap.String("bridge", b.name))
	}
	return err
}

// chooseMAC takes hwaddr, else the lowest vendor-assigned address of a port, so
// that a host keeps its address when its NIC joins a bridge.
func (s *Switch) chooseMAC(b *bridge) [6]byte {
	if mac := keyBridgeMAC.of(b.row); mac != [6]byte{} {
		return mac
	}
	if local := b.internals[b.name]; local != nil && local.device.MAC != [6]byte{} {
		return local.device.MAC
	}
	mirrorOutputs := map[ovsdb.UUID]bool{}
	for _, mirror := range s.snapshot.followAll(b.row, "mirrors") {
		mirrorOutputs[idOf(s.snapshot.follow(mirror, "output_port"))] = true
	}
	firstOfPort := map[ovsdb.UUID]*iface{}
	for _, i := range b.donors {
		if port := idOf(i.portRow); !mirrorOutputs[port] && (firstOfPort[port] == nil || i.name < firstOfPort[port].name) {
			firstOfPort[port] = i
		}
	}
	if len(firstOfPort) == 0 {
		return b.ownMAC
	}
	return slices.MinFunc(slices.Collect(maps.Values(firstOfPort)), func(x, y *iface) int {
		return bytes.Compare(x.share.mac[:], y.share.mac[:])
	}).share.mac
}

func (b *bridge) smallestMTU() int {
	if len(b.mtus) == 0 {
		return defaultMTU
	}
	return slices.Min(slices.Collect(maps.Keys(b.mtus)))
}

// share is what an external device contributes to its bridge. Zero values contribute nothing.
type share struct {
	mac [6]byte
	mtu int
}

// updateShare follows a change to an interface's device.
func (s *Switch) updateShare(i *iface) {
	var now share
	if i.handle != nil && !i.isInternal() {
		now = share{i.status.MAC, i.status.MTU}
		if mac, err := unicastMAC(i.portRow.Text("mac")); err == nil {
			now.mac = mac
		}
		const localOrMulticast = 3
		if now.mac[0]&localOrMulticast != 0 {
			now.mac = [6]byte{}
		}
	}
	if now == i.share {
		return
	}
	b := i.owner
	if b.mtus[i.share.mtu]--; b.mtus[i.share.mtu] <= 0 {
		delete(b.mtus, i.share.mtu)
	}
	if now.mtu != 0 {
		b.mtus[now.mtu]++
	}
	delete(b.donors, i.name)
	if now.mac != [6]byte{} {
		b.donors[i.name] = i
	}
	i.share, s.pending.bridges[b.name] = now, b
}

func (s *Switch) bridgeConfig(b *bridge) (ofproto.BridgeConfig, error) {
	config := ofproto.BridgeConfig{
		DatapathID:        b.datapathID,
		Protocols:         b.row.Texts("protocols"),
		Secure:            b.row.Text("fail_mode") == "secure",
		NoDefaultFlow:     s.awaitsFile(b),
		Tables:            map[uint8]ofproto.TableConfig{},
		Description:       ofproto.Description{Datapath: keyDescription.of(b.row), Serial: keySerial.of(b.row)},
		BundleIdleTimeout: time.Duration(keyBundleTimeout.of(s.snapshot.root)) * time.Second,
	}
	for number, id := range ovsdb.Pairs[int64, ovsdb.UUID](b.row.Get("flow_tables")) {
		config.Tables[uint8(number)] = tableConfig(s.snapshot.rows[id])
	}
	var controllersErr, samplingErr error
	config.Controllers, controllersErr = s.controllerConfigs(b)
	config.Sampling.Points, samplingErr = s.configureSampling(b)
	config.Sampling.IPFIXStats = func(ofSets bool) []openflow.IPFIXStats { return s.Samples.IPFIXStats(b.name, ofSets) }
	return config, errors.Join(controllersErr, samplingErr)
}

func tableConfig(r row) ofproto.TableConfig {
	limit, limited := r.Int("flow_limit")
	return ofproto.TableConfig{
		Name: nameOf(r), FlowLimit: int(limit), Limited: limited, Evict: r.Text("overflow_policy") == "evict",
		Groups: r.Texts("groups"), Prefixes: r.Texts("prefixes"),
	}
}

func (s *Switch) reportBridge(b *bridge) {
	id, status := "", map[string]string{}
	if b.openflow != nil {
		id = fmt.Sprintf("%016x", b.datapathID)
	}
	if refused := errors.Join(b.problem, b.mirrorErr); refused != nil {
		status["refused"] = refused.Error()
	}
	rapid := describeTree(b, status)
	s.describeSampling(b, status)
	s.report(b.row, ovsdb.Values{
		"datapath_id": optional(id), "datapath_version": ovsdb.Of(datapathVersion), "status": ovsdb.MapOf(status), "rstp_status": ovsdb.MapOf(rapid),
	})
}
