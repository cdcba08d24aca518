package vswitch

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// HeldKey, in external_ids, keeps a row from passing frames that a file's flows have
// yet to judge. An interface that has it gets its number, but neither sends nor
// receives. A bridge that has it makes no flow for itself when its tables are emptied.
const HeldKey = "dpdkswitchd-held"

func isHeld(r row) bool {
	_, held := r.Lookup("external_ids", HeldKey)
	return held
}

// awaitsFile reports whether the bridge leaves its default flow to whoever applies a file.
func (s *Switch) awaitsFile(b *bridge) bool {
	select {
	case <-s.ready:
		return isHeld(b.row)
	default:
		return isHeld(b.row) || slices.Contains(s.Awaited, b.name)
	}
}

// checkInterfaces takes a datapath type and Interface rows as JSON, and opens
// nothing. It returns a line for each: why it would not open, or nothing.
func (s *Switch) checkInterfaces(args []string) (string, error) {
	var lines strings.Builder
	for _, text := range args[1:] {
		json, err := jsonrpc.Parse([]byte(text))
		if err != nil {
			return "", err
		}
		r, err := Schema().Table(interfaceTable).ParseRow(ovsdb.UUID{}, nil, json, false)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(&lines, strings.ReplaceAll(errorText(s.foreseeFailure(r, args[0])), "\n", "; "))
	}
	return lines.String(), nil
}

var pciDevargs = regexp.MustCompile(`^([[:xdigit:]]{4}:)?([[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7])(,|$)`)

func (s *Switch) foreseeFailure(r row, datapathType string) error {
	spec := interfaceSpec{name: nameOf(r), row: r, kind: cmp.Or(r.Text("type"), string(datapath.System))}
	if driver := datapath.PortType(spec.kind); slices.Contains(deviceTypes, driver) {
		spec.device = s.snapshot.deviceConfig(&spec, driver, s.RunDir)
	}
	if _, err := tunnelConfig(r); err != nil {
		return err
	} else if err := spec.check(); err != nil {
		return err
	}
	switch driver, pci := spec.device.Type, pciDevargs.FindStringSubmatch(spec.device.Devargs); {
	case driver.OfHost():
		if _, err := net.InterfaceByName(spec.name); err != nil {
			return fmt.Errorf("the host has no network device %q; create it, or give the port a type", spec.name)
		}
	case driver == datapath.Tap, driver == datapath.Internal && datapathType != dummyDatapath:
		if _, err := unix.NewIfreq(spec.name); err != nil || strings.ContainsAny(spec.name, "/:% \t\n") {
			return fmt.Errorf("%q cannot name a kernel device; use at most %d bytes, without '/', ':', '%%' or spaces", spec.name, unix.IFNAMSIZ-1)
		}
	case pci != nil:
		address := strings.ToLower(cmp.Or(pci[1], "0000:") + pci[2])
		if _, err := os.Stat("/sys/bus/pci/devices/" + address); err != nil {
			return fmt.Errorf("the host has no PCI device %s; lspci -D lists them", address)
		}
	}
	return nil
}
