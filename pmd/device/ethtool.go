package device

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// ethtoolCommand is struct ethtool_cmd.
type ethtoolCommand struct {
	command   uint32
	_         [8]byte
	speedLow  uint16
	duplex    uint8
	_         [13]byte
	speedHigh uint16
	_         [14]byte
}

// ethtool gives a command to a device of the thread's namespace.
func ethtool[T any](name string, command *T) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request := struct {
		name    [unix.IFNAMSIZ]byte
		command *T
		_       [16]byte
	}{command: command}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}

// describeDriver adds what ethtool would print. Many drivers know none of it.
func describeDriver(name string, status *datapath.PortStatus) {
	status.Details = map[string]string{}
	if info := (unix.EthtoolDrvinfo{Cmd: unix.ETHTOOL_GDRVINFO}); ethtool(name, &info) == nil {
		status.Details["driver_name"] = unix.ByteSliceToString(info.Driver[:])
		status.Details["driver_version"] = unix.ByteSliceToString(info.Version[:])
		status.Details["firmware_version"] = unix.ByteSliceToString(info.Fw_version[:])
	}
	if settings := (ethtoolCommand{command: unix.ETHTOOL_GSET}); ethtool(name, &settings) == nil {
		if mbps := uint64(settings.speedHigh)<<16 | uint64(settings.speedLow); mbps != math.MaxUint32 {
			status.Speed, status.FullDuplex = mbps*1e6, settings.duplex == 1
		}
	}
}

// busAddress is empty for a virtual device.
func busAddress(name string) string {
	info := unix.EthtoolDrvinfo{Cmd: unix.ETHTOOL_GDRVINFO}
	_ = ethtool(name, &info)
	return unix.ByteSliceToString(info.Bus_info[:])
}

// hasLink reads the carrier as it is now, if the driver tells.
func hasLink(name string) (up, told bool) {
	link := struct{ command, up uint32 }{command: unix.ETHTOOL_GLINK} // ethtool_value
	told = ethtool(name, &link) == nil
	return link.up != 0, told
}

// countChannels returns how many queues a device uses. One that does not say has one each way.
func countChannels(name string) (rx, tx int) {
	channels := struct { // ethtool_channels
		command             uint32
		_                   [4]uint32
		rx, tx, _, combined uint32
	}{command: unix.ETHTOOL_GCHANNELS}
	_ = ethtool(name, &channels)
	return max(int(channels.rx+channels.combined), 1), max(int(channels.tx+channels.combined), 1)
}

// mostFeatures is far above the kernel's 64.
const mostFeatures = 512

// featureNames lists the features by their bits.
func featureNames(name string) (names []string, err error) {
	const featureSet, nameLen = 4, 32 // ETH_SS_FEATURES, ETH_GSTRING_LEN
	// The structure is ethtool_gstrings.
	list := &struct {
		command, set, count uint32
		names               [mostFeatures][nameLen]byte
	}{command: unix.ETHTOOL_GSTRINGS, set: featureSet}
	if err := ethtool(name, list); err != nil {
		return nil, fmt.Errorf("list the features of %s: %w", name, err)
	}
	for _, feature := range list.names[:list.count] {
		names = append(names, unix.ByteSliceToString(feature[:]))
	}
	return names, nil
}

// featuresOn returns those of the features that a device has on.
func featuresOn(name string, features []string) (on []string, err error) {
	names, err := featureNames(name)
	if err != nil {
		return nil, err
	}
	state := struct { // ethtool_gfeatures
		command, size uint32
		blocks        [mostFeatures / 32]struct{ _, _, active, _ uint32 }
	}{command: unix.ETHTOOL_GFEATURES, size: mostFeatures / 32}
	if err := ethtool(name, &state); err != nil {
		return nil, fmt.Errorf("read the features of %s: %w", name, err)
	}
	for bit, feature := range names {
		if state.blocks[bit/32].active>>(bit%32)&1 != 0 && slices.Contains(features, feature) {
			on = append(on, feature)
		}
	}
	return on, nil
}

// setFeatures passes over those that the device cannot change.
func setFeatures(name string, features []string, on bool) error {
	names, err := featureNames(name)
	if err != nil {
		return err
	}
	change := struct { // ethtool_sfeatures
		command, size uint32
		blocks        [mostFeatures / 32]struct{ valid, requested uint32 }
	}{command: unix.ETHTOOL_SFEATURES, size: uint32(len(names)+31) / 32}
	for bit, feature := range names {
		if block := &change.blocks[bit/32]; slices.Contains(features, feature) {
			if block.valid |= 1 << (bit % 32); on {
				block.requested = block.valid
			}
		}
	}
	if err := ethtool(name, &change); err != nil {
		return needsPrivilege(fmt.Errorf("change the features of %s: %w", name, err))
	}
	return nil
}
