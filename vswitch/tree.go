package vswitch

import (
	"fmt"
	"math"
	"strconv"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// The settings of STP and RSTP.
var (
	keySTPSystem       = declare(bridgeConfig, "stp-system-id", unicastMAC)
	keySTPPriority     = declare(bridgeConfig, "stp-priority", anyBase(0, math.MaxUint16))
	keySTPHello        = declare(bridgeConfig, "stp-hello-time", between(1, 10))
	keySTPMaxAge       = declare(bridgeConfig, "stp-max-age", between(6, 40))
	keySTPForwardDelay = declare(bridgeConfig, "stp-forward-delay", between(4, 30))

	keyRSTPSystem       = declare(bridgeConfig, "rstp-address", unicastMAC)
	keyRSTPPriority     = declare(bridgeConfig, "rstp-priority", anyBase(0, 61440))
	keyRSTPAge          = declare(bridgeConfig, "rstp-ageing-time", between(10, 1_000_000))
	keyRSTPVersion      = declare(bridgeConfig, "rstp-force-protocol-version", oneOf("0", "2"))
	keyRSTPMaxAge       = declare(bridgeConfig, "rstp-max-age", between(6, 40))
	keyRSTPForwardDelay = declare(bridgeConfig, "rstp-forward-delay", between(4, 30))
	keyRSTPHoldCount    = declare(bridgeConfig, "rstp-transmit-hold-count", between(1, 10))

	keySTPPort         = declare(portConfig, "stp-enable", boolean)
	keySTPPortNumber   = declare(portConfig, "stp-port-num", anyBase(1, 255))
	keySTPPortPriority = declare(portConfig, "stp-port-priority", anyBase(0, 255))
	keySTPCost         = declare(portConfig, "stp-path-cost", between(0, math.MaxUint16))

	keyRSTPPort         = declare(portConfig, "rstp-enable", boolean)
	keyRSTPPortNumber   = declare(portConfig, "rstp-port-num", anyBase(1, 4095))
	keyRSTPPortPriority = declare(portConfig, "rstp-port-priority", anyBase(0, 240))
	keyRSTPCost         = declare(portConfig, "rstp-path-cost", between(0, 200_000_000))
	keyRSTPEdge         = declare(portConfig, "rstp-port-admin-edge", boolean)
	keyRSTPAutoEdge     = declare(portConfig, "rstp-port-auto-edge", boolean)
	keyRSTPRecheck      = declare(portConfig, "rstp-port-mcheck", boolean)
	keyRSTPPointToPoint = declare(portConfig, "rstp-admin-p2p-mac", oneOf("0", "1", "2"))
	keyRSTPPortUp       = declare(portConfig, "rstp-admin-port-state", boolean)
)

// anyBase is between, but also takes the hexadecimal in which priorities are often written.
func anyBase(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		if digits := withoutHexPrefix(text); len(digits) < len(text) {
			if n, err := strconv.ParseUint(digits, 16, 31); err == nil {
				text = strconv.Itoa(int(n))
			}
		}
		return between(low, high)(text)
	}
}

func isRapid(bridge row) bool { return isSet(bridge, "rstp_enable") }
func hasTree(bridge row) bool { return isRapid(bridge) || isSet(bridge, "stp_enable") }

// treeConfig returns nil for a bridge without spanning tree.
func treeConfig(b *bridge) *stp.Config {
	const priority, maxAge, hello, forwardDelay, holdCount = 0x8000, 20, 2, 15, 6
	switch r := b.row; {
	case isRapid(r):
		return &stp.Config{
			ID:    stp.NewBridgeID(uint16(keyRSTPPriority.or(r, priority))&0xf000, keyRSTPSystem.or(r, b.mac)),
			Times: stp.Times{MaxAge: uint8(keyRSTPMaxAge.or(r, maxAge)), Hello: hello, ForwardDelay: uint8(keyRSTPForwardDelay.or(r, forwardDelay))},
			Rapid: true, Compatible: keyRSTPVersion.of(r) == "0", HoldCount: keyRSTPHoldCount.or(r, holdCount),
		}
	case hasTree(r):
		return &stp.Config{
			ID: stp.NewBridgeID(uint16(keySTPPriority.or(r, priority)), keySTPSystem.or(r, b.mac)), HoldCount: holdCount,
			Times: stp.Times{
				MaxAge: uint8(keySTPMaxAge.or(r, maxAge)), Hello: uint8(keySTPHello.or(r, hello)), ForwardDelay: uint8(keySTPForwardDelay.or(r, forwardDelay)),
			},
		}
	}
	return nil
}

// treePortConfig returns nil for a port that takes no part, as bonds and internal ports never do.
func treePortConfig(bridge, port row, first *iface) *stp.PortConfig {
	const priority = 0x80
	switch {
	case !hasTree(bridge) || port.Get("interfaces").Len() > 1 || first.isInternal():
	case isRapid(bridge) && keyRSTPPort.or(port, true):
		return &stp.PortConfig{
			Number: uint16(keyRSTPPortNumber.or(port, numberUpTo(4095, first))), Priority: uint8(keyRSTPPortPriority.or(port, priority)) & 0xf0,
			Cost: uint32(keyRSTPCost.of(port)), Edge: keyRSTPEdge.of(port), AutoEdge: keyRSTPAutoEdge.or(port, true),
			Shared: keyRSTPPointToPoint.of(port) == "0", Disabled: !keyRSTPPortUp.or(port, true), Recheck: keyRSTPRecheck.of(port),
		}
	case !isRapid(bridge) && keySTPPort.or(port, true):
		return &stp.PortConfig{
			Number: uint16(keySTPPortNumber.or(port, numberUpTo(255, first))), Priority: uint8(keySTPPortPriority.or(port, priority)), Cost: uint32(keySTPCost.of(port)),
		}
	}
	return nil
}

// numberUpTo returns an interface's OpenFlow number, or zero if that is too high for the protocol.
func numberUpTo(most int, i *iface) int {
	if int(i.ofport) > most {
		return 0
	}
	return int(i.ofport)
}

// describeTree adds to a bridge's status, and returns its rstp_status.
func describeTree(b *bridge, status map[string]string) (rapid map[string]string) {
	if b.openflow == nil || !hasTree(b.row) {
		return nil
	}
	t := b.openflow.TreeStatus()
	switch {
	case t.ID == 0: // the forwarder has yet to say
		return nil
	case !isRapid(b.row):
		status["stp_bridge_id"], status["stp_designated_root"], status["stp_root_path_cost"] = t.ID.Text(false), t.Root.Root.Text(false), fmt.Sprint(t.Root.Cost)
		return nil
	}
	return map[string]string{
		"rstp_bridge_id": t.ID.Text(true), "rstp_root_id": t.Root.Root.Text(true), "rstp_root_path_cost": fmt.Sprint(t.Root.Cost),
		"rstp_designated_id": t.Root.Bridge.Text(true), "rstp_designated_port_id": portID(t.Root.Port), "rstp_bridge_port_id": portID(t.RootPort),
	}
}

func portID(id uint16) string { return fmt.Sprintf("%04x", id) }

// reportTreePort fills the columns of an interface's Port row, or empties them if p is nil.
func (s *Switch) reportTreePort(i *iface, p *stp.PortStatus) {
	if p == nil && !i.inTree && !isSet(i.portRow, "statistics") && !isSet(i.portRow, "rstp_status") {
		return
	}
	i.inTree = p != nil
	values := ovsdb.Values{"status": {}, "statistics": {}, "rstp_status": {}, "rstp_statistics": {}}
	switch {
	case p == nil:
	case isRapid(i.owner.row):
		values["rstp_status"] = ovsdb.MapOf(map[string]string{
			"rstp_port_id": portID(p.ID), "rstp_port_role": p.Role.Text(true), "rstp_port_state": p.State.Text(true),
			"rstp_designated_bridge_id": p.Designated.Bridge.Text(true), "rstp_designated_port_id": portID(p.Designated.Port),
			"rstp_designated_path_cost": fmt.Sprint(p.Designated.Cost),
		})
		values["rstp_statistics"] = ovsdb.MapOf(map[string]int64{
			"rstp_tx_count": int64(p.Sent), "rstp_rx_count": int64(p.Received), "rstp_error_count": int64(p.Errors), "rstp_uptime": int64(p.Uptime.Seconds()),
		})
	default:
		values["status"] = ovsdb.MapOf(map[string]string{
			"stp_port_id": portID(p.ID), "stp_role": p.Role.Text(false), "stp_state": p.State.Text(false), "stp_sec_in_state": fmt.Sprint(int64(p.InState.Seconds())),
		})
		values["statistics"] = ovsdb.MapOf(map[string]int64{"stp_tx_count": int64(p.Sent), "stp_rx_count": int64(p.Received), "stp_error_count": int64(p.Errors)})
	}
	s.report(i.portRow, values)
}

// TreePortState describes an interface's place in spanning tree.
type TreePortState struct {
	Role, State, Root string
	Forwarding        bool
	stp.Counts
}

func treePortState(p *stp.PortStatus, rapid bool) *TreePortState {
	if p == nil {
		return nil
	}
	return &TreePortState{p.Role.Text(rapid), p.State.Text(rapid), p.Designated.Root.Text(rapid), p.State == stp.Forwarding, p.Counts}
}
