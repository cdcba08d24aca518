package vswitch

import (
	"math"
	"net"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// The settings of bonds and LACP.
var (
	keyBondBasis     = declare(portConfig, "bond-hash-basis", between(math.MinInt32, math.MaxUint32))
	keyBondPrimary   = declare(portConfig, "bond-primary", anyText)
	keyBondAllActive = declare(portConfig, "all-members-active", boolean)
	keyBondRebalance = declare(portConfig, "bond-rebalance-interval", between(0, math.MaxInt32))

	keyLACPSystem         = declare(portConfig, "lacp-system-id", unicastMAC)
	keyLACPSystemPriority = declare(portConfig, "lacp-system-priority", between(1, math.MaxUint16))
	keyLACPTime           = declare(portConfig, "lacp-time", oneOf("fast", "slow"))
	keyLACPFallback       = declare(portConfig, "lacp-fallback-ab", boolean)

	keyLACPPort         = declare(interfaceConfig, "lacp-port-id", between(1, math.MaxUint16))
	keyLACPPortPriority = declare(interfaceConfig, "lacp-port-priority", between(1, math.MaxUint16))
	keyLACPKey          = declare(interfaceConfig, "lacp-aggregation-key", between(1, math.MaxUint16))
)

func init() {
	moot(portConfig, "a bond follows the link state that each device reports", "bond-detect-mode", "bond-miimon-interval")
	moot(portConfig, "balance-tcp always hashes in the forwarder", "lb-output-action")
}

var bondModes = map[string]bond.Mode{"balance-slb": bond.BalanceSLB, "balance-tcp": bond.BalanceTCP}

func macText(mac [6]byte) string { return net.HardwareAddr(mac[:]).String() }

func millis(n int) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt32)) * time.Millisecond
}

func bondConfig(port row) *bond.Config {
	config := &bond.Config{
		Mode: bondModes[port.Text("bond_mode")], Basis: uint32(keyBondBasis.of(port)),
		UpDelay: millis(integer(port, "bond_updelay")), DownDelay: millis(integer(port, "bond_downdelay")),
		Primary: keyBondPrimary.of(port), Fallback: keyLACPFallback.of(port), AllActive: keyBondAllActive.of(port),
	}
	if gap := keyBondRebalance.or(port, 10_000); gap > 0 {
		config.Rebalance = max(millis(gap), time.Second)
	}
	return config
}

// lacpConfig returns nil for a port without LACP.
func lacpConfig(port row) *lacp.Config {
	mode := port.Text("lacp")
	if mode != "active" && mode != "passive" {
		return nil
	}
	return &lacp.Config{
		Active: mode == "active", Fast: keyLACPTime.of(port) == "fast", Fallback: keyLACPFallback.of(port),
		System: keyLACPSystem.of(port), SystemPriority: uint16(keyLACPSystemPriority.or(port, math.MaxUint16-1)),
	}
}

func bondMembers(interfaces []*iface) (members []ofproto.Member) {
	for _, i := range interfaces {
		members = append(members, ofproto.Member{
			Name: i.name, Number: i.ofport, Port: uint16(keyLACPPort.or(i.row, int(i.ofport))),
			Priority: uint16(keyLACPPortPriority.or(i.row, math.MaxUint16)), Key: uint16(keyLACPKey.of(i.row)),
		})
	}
	return members
}
