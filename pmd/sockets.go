package pmd

import (
	"errors"
	"net"
	"net/rpc"
	"os"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// sockets are the names under which a forwarder listens: for control, and for a successor.
// They are never closed, as by then the names may be a successor's.
type sockets [2]stream.Target

func socketsInCharge(runDir string) sockets {
	return sockets{datapath.Socket(runDir), handover.Socket(runDir)}
}

func (s sockets) listen() (control, successors net.Listener, err error) {
	if successors, err = stream.Listen(s[1], nil); err == nil {
		control, err = stream.Listen(s[0], nil)
	}
	return control, successors, err
}

func (s sockets) moveTo(others sockets) error {
	return errors.Join(os.Rename(s[1].Address, others[1].Address), os.Rename(s[0].Address, others[0].Address))
}

func (s sockets) remove() {
	for _, socket := range s {
		_ = os.Remove(socket.Address) // the next forwarder would, too
	}
}

// lostSocket reports whether control could no longer find the forwarder that is in charge.
func (m *manager) lostSocket() (path string, removed bool) {
	defer m.lock()()
	return m.sockets[0].Address, !m.resting && unix.Access(m.sockets[0].Address, unix.F_OK) == unix.ENOENT
}

// takeCharge takes the predecessor's names.
func (m *manager) takeCharge() {
	standby := m.sockets
	if m.sockets = socketsInCharge(m.runDir); standby.moveTo(m.sockets) != nil {
		m.log.Error("cannot take the old forwarder's sockets, so no later control process would find this one")
	}
}

func serveControl(listener net.Listener, server *rpc.Server, memory *datapath.Memory) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		greeting := datapath.Greeting{Protocol: datapath.Protocol, PID: int64(os.Getpid())}
		if rights.Send(conn.(*net.UnixConn), greeting.Bytes(), memory.Files.List()) != nil {
			conn.Close()
			continue
		}
		go server.ServeConn(conn)
	}
}
