package device

import (
	"reflect"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
)

// kernelQueues is a system port's use of the kernel's shaper, which picks a queue by the socket's priority.
type kernelQueues struct {
	active  atomic.Bool
	config  *datapath.Queueing // nil until it is known what the device has
	sending sync.Mutex
	chosen  uint32
}

func (d *system) setQueues(config datapath.Queueing) (err error) {
	if config.Discipline != datapath.Shaping {
		config = datapath.Queueing{}
	}
	if reflect.DeepEqual(d.queues.config, &config) {
		return nil
	}
	shaper := qos.Kernel{IfIndex: d.index}
	if d.queues.config = nil; config.Discipline == "" {
		err = shaper.Clear()
	} else {
		// Frames count against the socket while they wait. The queues bound them, and a full one must not stop the others.
		const noBound = 1 << 29
		_ = unix.SetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, noBound) // refused in a user namespace
		err = shaper.Set(config)
	}
	if err != nil {
		return needsPrivilege(err)
	}
	d.queues.config = &config
	d.queues.active.Store(config.Discipline != "")
	return nil
}

// transferQueued sends the first of the messages, and those behind it whose frames are for the same queue.
func (d *system) transferQueued(messages []message, frames []*packet.Buffer) (int, unix.Errno) {
	same := 1
	for same < len(frames) && frames[same].Queue == frames[0].Queue {
		same++
	}
	d.queues.sending.Lock()
	defer d.queues.sending.Unlock()
	if class := qos.ClassOf(datapath.QueueID(min(frames[0].Queue, datapath.MaxQueueID))); class != d.queues.chosen {
		if unix.SetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_PRIORITY, int(int32(class))) != nil {
			return 0, unix.EPERM
		}
		d.queues.chosen = class
	}
	return d.transfer(unix.SYS_SENDMMSG, messages[:same])
}
