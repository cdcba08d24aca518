package device

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// XDP gets a frame's bytes alone. A tag that is kept beside them would be lost, and so would
// the word that a checksum is unfinished. So these offloads must be off: a NIC's own, and
// those of a veth's other end. Segmentation goes with the checksums.
var (
	strippingOffloads = []string{"rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"}
	sendingOffloads   = []string{"tx-checksum-ip-generic", "tx-checksum-sctp", "tx-vlan-hw-insert", "tx-vlan-stag-hw-insert"}
)

const offloadNoteSuffix = ".afxdp"

// offloadNote is what was turned off for an afxdp port. It is kept in a file, so that any later forwarder can undo it.
type offloadNote struct {
	path  string
	Index int
	Off   []string
}

func loadOffloadNote(path string) (n offloadNote) {
	text, _ := os.ReadFile(path)
	_ = json.Unmarshal(text, &n) // without a note, nothing was turned off
	n.path = path
	return n
}

func readOffloadNote(runDir, name string, index int) offloadNote {
	if runDir == "" {
		return offloadNote{Index: index}
	}
	n := loadOffloadNote(filepath.Join(runDir, name+offloadNoteSuffix))
	if n.Index != index {
		n.Index, n.Off = index, nil
	}
	return n
}

// atSource calls f for the device whose offloads matter, in its namespace.
func (n *offloadNote) atSource(f func(name string, offloads []string) error) error {
	link, err := netlink.LinkByIndex(n.Index)
	if err != nil {
		return err
	}
	attrs := link.Attrs()
	if link.Type() != "veth" {
		return f(attrs.Name, strippingOffloads)
	}
	atPeer := func(uint64) error {
		peer, err := netlink.LinkByIndex(attrs.ParentIndex)
		if err != nil {
			return err
		}
		return f(peer.Attrs().Name, sendingOffloads)
	}
	if attrs.NetNsID < 0 {
		return atPeer(0)
	}
	away, err := netns.GetFromPath(searchNamespaces(func(path string) bool { return namespaceID(path) == attrs.NetNsID }))
	if err == nil {
		err = visit(away, atPeer)
	}
	if err != nil {
		return fmt.Errorf("reach the veth's other end: %w; run \"ethtool -K DEVICE tx off txvlan off tx-vlan-stag-hw-insert off\" there", err)
	}
	return nil
}

// namespaceID returns the number by which this namespace knows another, or -1.
func namespaceID(path string) int {
	other, err := netns.GetFromPath(path)
	if err != nil {
		return -1
	}
	defer other.Close()
	if id, err := netlink.GetNetNsIdByFd(int(other)); err == nil {
		return id
	}
	return -1
}

// turnOff says why any of the offloads stays on.
func (n *offloadNote) turnOff() error {
	return n.atSource(func(name string, offloads []string) error {
		on, err := featuresOn(name, offloads)
		if err != nil || len(on) == 0 {
			return err
		}
		n.Off = slices.Compact(slices.Sorted(slices.Values(append(n.Off, on...))))
		if text, _ := json.Marshal(n); n.path != "" { // it is all words and numbers
			if err := renameio.WriteFile(n.path, text, 0o600); err != nil {
				return err
			}
		}
		if err := setFeatures(name, on, false); err != nil {
			return err
		}
		if on, err = featuresOn(name, offloads); len(on) > 0 {
			return fmt.Errorf("%s cannot turn off %s, so frames may lose their VLAN tag; give the port no type", name, strings.Join(on, " or "))
		}
		return err
	})
}

func (n *offloadNote) restore() (err error) {
	if len(n.Off) > 0 {
		err = n.atSource(func(name string, _ []string) error { return setFeatures(name, n.Off, true) })
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone || errors.Is(err, unix.ENODEV) || errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(n.path))
}

// restoreUnused undoes the notes of devices that are no afxdp port now.
func restoreUnused(runDir string) error {
	entries, err := os.ReadDir(runDir)
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), offloadNoteSuffix) || !entry.Type().IsRegular() {
			continue
		}
		n := loadOffloadNote(filepath.Join(runDir, entry.Name()))
		links.Lock()
		d := links.byIndex[n.Index]
		links.Unlock()
		if n.Index != 0 && (d == nil || !d.tamed) {
			err = errors.Join(err, n.restore())
		}
	}
	return err
}
