package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// minRefreshGap is the default, and least, time between updates of statistics.
const minRefreshGap = 5 * time.Second

// datapathTypes are the values of Bridge.datapath_type that clients look for.
// All name the one datapath.
var datapathTypes = []string{"netdev", "system", dummyDatapath}

type update struct {
	row    row
	values ovsdb.Values
}

// report queues status columns for the end of the step. Columns that the
// database's schema lacks are left out, and so is a row that does not exist.
func (s *Switch) report(r row, values ovsdb.Values) {
	if r != nil {
		s.updates = append(s.updates, update{r, values})
	}
}

func (s *Switch) publish() {
	restate := s.snapshot.refused.restate
	if len(s.updates)+len(restate) == 0 {
		return
	}
	var refused error
	err := s.DB.UpdateStatus(func(txn *ovsdb.Txn) error {
		for _, u := range s.updates {
			table := txn.Schema().Table(tableOf(u.row))
			if table == nil {
				continue
			}
			maps.DeleteFunc(u.values, func(column string, _ ovsdb.Datum) bool { return table.Column(column) == nil })
			if err := txn.Set(table.Name, u.row.UUID(), u.values); err != nil {
				refused = err
			}
			if s.snapshot.refused.shown[u.row.UUID()] != "" {
				restate.add(u.row.UUID())
			}
		}
		for id := range restate {
			refused = cmp.Or(s.snapshot.showRefusals(txn, id), refused)
		}
		return nil
	})
	s.updates = nil
	clear(restate)
	if err = errors.Join(err, refused); err != nil && !sameError(err, s.publishErr) {
		s.log.Error("cannot write status to the database", zap.Error(err))
		s.publishErr = err
	}
}

func (s *Switch) reportSwitch() {
	started, version := s.Forwarder.DPDK()
	s.report(s.snapshot.root, ovsdb.Values{
		"datapath_types": ovsdb.Of(datapathTypes...), "iface_types": ovsdb.Of(interfaceTypes()...),
		"dpdk_initialized": ovsdb.Of(started), "dpdk_version": optional(version),
	})
}

// reportEverything refreshes the statistics, and repairs any status that a
// client or a conversion has overwritten.
func (s *Switch) reportEverything() {
	s.reportSwitch()
	s.refreshDeviceStatistics()
	s.OpenFlow.RecountLinks()
	for _, b := range s.bridges {
		s.reportBridge(b)
		s.reportMirrors(b)
	}
	for _, i := range s.interfaces {
		s.reportInterface(i)
	}
}

func (s *Switch) refreshDeviceStatistics() {
	ids := slices.Collect(maps.Keys(s.devices))
	for _, socket := range s.sockets {
		if socket.handle != nil {
			ids = append(ids, socket.handle.id)
		}
	}
	if len(ids) == 0 {
		return
	}
	all, _ := s.Forwarder.DeviceStatistics(ids) // a forwarder's death is logged elsewhere
	for id, own := range all {
		if d := s.handleOf(id); d != nil {
			d.own.Store(&own)
		}
	}
}

func (s *Switch) reportInterface(i *iface) {
	values := ovsdb.Values{"ofport": ovsdb.Of[int64](-1), "error": optional(errorText(i.failure))}
	for _, column := range []string{
		"admin_state", "link_state", "link_resets", "link_speed", "duplex", "mtu", "mac_in_use", "ifindex",
		"status", "statistics", "bfd_status", "lacp_current",
	} {
		values[column] = ovsdb.Datum{}
	}
	if i.ofport != 0 {
		s.describeWorking(i, values)
	}
	s.report(i.row, values)
}

func (s *Switch) describeWorking(i *iface, values ovsdb.Values) {
	values["ofport"] = ovsdb.Of(int64(i.ofport))
	values["admin_state"], values["link_state"] = upOrDown(i.status.AdminUp), upOrDown(i.status.LinkUp)
	values["link_resets"] = ovsdb.Of(int64(i.status.LinkResets))
	values["mtu"], values["ifindex"] = optional(int64(i.status.MTU)), ovsdb.Of(int64(i.status.IfIndex))
	values["mac_in_use"] = ovsdb.Of(net.HardwareAddr(i.status.MAC[:]).String())
	values["statistics"] = ovsdb.MapOf(i.statistics())
	if i.status.Speed != 0 {
		values["link_speed"], values["duplex"] = ovsdb.Of(int64(i.status.Speed)), ovsdb.Of("half")
		if i.status.FullDuplex {
			values["duplex"] = ovsdb.Of("full")
		}
	}

	status := map[string]string{}
	maps.Copy(status, i.status.Details)
	if i.refusal != nil {
		status["refused"] = i.refusal.Error()
	} else if i.request != 0 && i.request != i.ofport && !i.isLocal() {
		status["refused"] = fmt.Sprintf("ofport_request=%d: another interface requested that number first", i.request)
	}
	if peer := s.interfaces[keyPeer.of(i.row)]; i.kind == patchType && (peer == nil || peer.kind != patchType || keyPeer.of(peer.row) != i.name) {
		status["problem"] = "no patch port " + keyPeer.of(i.row) + " has options:peer=" + i.name
	}
	s.describeLink(i, values, status)
	values["status"] = ovsdb.MapOf(status)
}

func upOrDown(up bool) ovsdb.Datum {
	if up {
		return ovsdb.Of("up")
	}
	return ovsdb.Of("down")
}

func (i *iface) statistics() map[string]int64 {
	counters := i.owner.openflow.PortCounters(i.ofport)
	all := map[string]int64{}
	put := func(name string, count uint64) { all[name] = int64(count) }
	if i.handle != nil {
		put("rx_missed_errors", 0)
		for name, count := range i.handle.statistics() {
			put(name, count)
		}
		for reason, count := range dropsOf(i.handle.forwarder.PortCounters(i.handle.id)) {
			put("drop_"+reason, count)
		}
		put("rx_dropped", counters.RxDropped)
		put("tx_dropped", counters.TxDropped)
		put("rx_errors", counters.RxErrors)
		put("tx_errors", counters.TxErrors)
		put("rx_crc_err", counters.RxCRCErrors)
		put("rx_frame_err", counters.RxFrameErrors)
		put("rx_over_err", counters.RxOverruns)
		put("collisions", counters.Collisions)
	}
	put("rx_packets", counters.RxPackets)
	put("rx_bytes", counters.RxBytes)
	put("tx_packets", counters.TxPackets)
	put("tx_bytes", counters.TxBytes)
	return all
}
