package device

import (
	"math"
	"sync"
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

// ioctlSocket can be any socket of the namespace.
var ioctlSocket = sync.OnceValues(func() (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
})

// describeDriver adds what ethtool would print. Many drivers know none of it.
func describeDriver(name string, status *datapath.PortStatus) {
	socket, err := ioctlSocket()
	if err != nil {
		return
	}
	if info, err := unix.IoctlGetEthtoolDrvinfo(socket, name); err == nil {
		status.Details = map[string]string{
			"driver_name":      unix.ByteSliceToString(info.Driver[:]),
			"driver_version":   unix.ByteSliceToString(info.Version[:]),
			"firmware_version": unix.ByteSliceToString(info.Fw_version[:]),
		}
	}
	settings := &ethtoolCommand{command: unix.ETHTOOL_GSET}
	request := struct {
		name     [unix.IFNAMSIZ]byte
		settings *ethtoolCommand
		_        [16]byte
	}{settings: settings}
	copy(request.name[:], name)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return
	}
	if mbps := uint64(settings.speedHigh)<<16 | uint64(settings.speedLow); mbps != math.MaxUint32 {
		status.Speed, status.FullDuplex = mbps*1e6, settings.duplex == 1
	}
}
