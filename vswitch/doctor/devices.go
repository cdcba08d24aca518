package doctor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Device is a kernel device, with what its host has given it.
type Device struct {
	// Namespace is empty for this process's. Otherwise it is a name or a process ID, as "ip link set netns" takes it.
	Namespace string
	Addresses []string
	routes    [][]string // the arguments of "ip route"
	name, mac string
	named     bool // the namespace has a name
}

// FindDevices looks for devices in this network namespace, and for those that are not there, in all others.
func FindDevices(names []string) map[string]*Device {
	found := map[string]*Device{}
	search := func(h *netlink.Handle, place Device) {
		links, _ := h.LinkList() // a namespace that cannot be read shows as a device that is not found
		for _, link := range links {
			// Elsewhere, another device may well have the name.
			ours := place.Namespace == "" || link.Type() == "openvswitch" || link.Type() == "tuntap"
			if name := link.Attrs().Name; ours && found[name] == nil && slices.Contains(names, name) {
				found[name] = describeDevice(h, link, place)
			}
		}
	}
	search(new(netlink.Handle), Device{})
	named, _ := filepath.Glob("/run/netns/*")
	unnamed, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	seen := map[string]bool{}
	for i, path := range slices.Concat(named, unnamed) {
		ns, err := netns.GetFromPath(path)
		if err != nil {
			continue
		}
		if id := ns.UniqueId(); !seen[id] && len(found) < len(names) {
			seen[id] = true
			place := Device{Namespace: filepath.Base(path), named: i < len(named)}
			if !place.named {
				place.Namespace = strings.Split(path, "/")[2]
			}
			if h, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE); err == nil {
				search(h, place)
				h.Close()
			}
		}
		ns.Close()
	}
	return found
}

func describeDevice(h *netlink.Handle, link netlink.Link, d Device) *Device {
	d.name, d.mac = link.Attrs().Name, link.Attrs().HardwareAddr.String()
	addresses, _ := h.AddrList(link, netlink.FAMILY_ALL)
	for _, a := range addresses {
		if a.IP.To4() != nil || !a.IP.IsLinkLocalUnicast() {
			d.Addresses = append(d.Addresses, a.IPNet.String())
		}
	}
	routes, _ := h.RouteList(link, netlink.FAMILY_ALL)
	for _, route := range routes {
		if route.Protocol == unix.RTPROT_KERNEL || route.Protocol == unix.RTPROT_RA { // those come back by themselves
			continue
		}
		words := []string{route.Dst.String()}
		if route.Gw != nil {
			words = append(words, "via", route.Gw.String())
		}
		d.routes = append(d.routes, append(words, "dev", d.name, "metric", fmt.Sprint(route.Priority)))
	}
	return &d
}

// Restore returns the command that makes a new device of the same name what this one is.
func (d *Device) Restore() string {
	ip, steps := []string{"ip"}, []string(nil)
	if d.Namespace != "" {
		steps = append(steps, Command("ip", "link", "set", "dev", d.name, "address", d.mac, "netns", d.Namespace))
		if ip = []string{"nsenter", "--net", "--target", d.Namespace, "ip"}; d.named {
			ip = []string{"ip", "-n", d.Namespace}
		}
	}
	add := func(words ...string) { steps = append(steps, Command(slices.Concat(ip, words)...)) }
	add("link", "set", "dev", d.name, "up")
	for _, address := range d.Addresses {
		add("address", "replace", address, "dev", d.name)
	}
	for _, route := range d.routes {
		add(append([]string{"route", "replace"}, route...)...)
	}
	return strings.Join(steps, " && ")
}
