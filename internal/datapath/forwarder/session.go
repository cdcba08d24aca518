package forwarder

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/process"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// patience is how long a forwarder whose workers go on may take to start, answer or stop before it is killed.
const patience = 60 * time.Second

var (
	errDied = errors.New("the forwarder died")
	errHung = errors.New("it was found hung")
)

// session is the connection to one forwarder process. Its memory stays mapped
// for as long as the session is reachable.
type session struct {
	protocol  uint64
	memory    *datapath.Memory // nil if that is not ours
	client    *rpc.Client
	process   process.Followed
	poll      *os.File // the poll bell, for the runtime's poller
	killedFor atomic.Pointer[string]
	left      chan struct{} // closed when the forwarder is left to another control process

	dpdk       datapath.DPDKState // guarded by Forwarder.mu
	attachedTo *flows             // and that alone uses this
}

// spawn starts a forwarder and meets it. One that stands by leaves the ports to the one in charge.
func spawn(options Options, standBy bool) (*session, error) {
	cmd := exec.Command(options.Command[0], options.Command[1:]...)
	if file, err := os.Stat(cmd.Path); err != nil || !process.Runs(file) { // another version has been installed since
		cmd.Path, cmd.Err = process.Self, nil
	}
	if standBy {
		cmd.Args = append(cmd.Args, fmt.Sprint("--standby-for=", os.Getpid()))
	}
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	// The runtime's preemption signals would only interrupt PMDs, which ignore them.
	cmd.Env = append(os.Environ(), "GODEBUG=asyncpreemptoff=1,"+os.Getenv("GODEBUG"))
	// In a session of its own it outlives this process and its terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the forwarder: %w", err)
	}
	ended, socket := make(chan error, 1), datapath.Socket(options.RunDir)
	go func() { ended <- cmd.Wait() }()
	if standBy {
		socket = datapath.StandbySockets(options.RunDir, cmd.Process.Pid)[0]
	}
	for deadline := time.Now().Add(patience); ; {
		s, err := meet(socket)
		if err == nil {
			return s, nil
		}
		if time.Now().After(deadline) {
			return nil, errors.Join(err, cmd.Process.Kill())
		}
		select {
		case err := <-ended:
			return nil, fmt.Errorf("the forwarder ended as it started; its log says why: %w", err)
		case <-time.After(time.Millisecond):
		}
	}
}

func removeStandbySockets(runDir string, pid int) {
	for _, socket := range datapath.StandbySockets(runDir, pid) {
		_ = os.Remove(socket.Address) // it may have done that itself
	}
}

// meet connects to a forwarder of any version.
func meet(socket stream.Target) (*session, error) {
	conn, err := stream.Dial(context.Background(), socket, nil)
	if err != nil {
		return nil, err
	}
	s := &session{left: make(chan struct{})}
	greeting, fds, err := s.readGreeting(conn.(*net.UnixConn))
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greet the forwarder: %w", err)
	}
	if s.client, s.protocol = rpc.NewClient(conn), greeting.Protocol; s.protocol != datapath.Protocol {
		rights.Close(fds...)
		return s, nil
	}
	if s.memory, err = datapath.MapMemory(datapath.Files{Memory: fds[0], Kernel: fds[1], Poll: fds[2], Sync: fds[3]}); err != nil {
		return nil, err
	}
	runtime.AddCleanup(s, (*datapath.Memory).Close, s.memory)
	poll, err := unix.FcntlInt(uintptr(s.memory.PollBell.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate an eventfd: %w", err)
	}
	s.poll = os.NewFile(uintptr(poll), "poll bell")
	go s.watch()
	return s, nil
}

// readGreeting also begins to follow the process. One that hangs is killed.
func (s *session) readGreeting(conn *net.UnixConn) (greeting datapath.Greeting, fds []int, err error) {
	peer, err := rights.Peer(conn)
	if err == nil {
		s.process, err = process.Follow(int(peer.Pid))
	}
	if err != nil {
		return greeting, nil, err
	}
	for silence := (stall{pid: s.process.Pid}); !silence.isHang(); {
		_ = conn.SetReadDeadline(time.Now().Add(watchGap)) // it is open
		if _, fds, err = rights.Receive(conn, greeting.Bytes()); !errors.Is(err, os.ErrDeadlineExceeded) {
			return greeting, fds, errors.Join(err, conn.SetReadDeadline(time.Time{}))
		}
	}
	s.kill(errHung.Error())
	<-s.process.Ended
	return greeting, nil, errHung
}

func (s *session) hasEnded() bool {
	select {
	case <-s.process.Ended:
		return true
	default:
		return false
	}
}

// call makes a remote call. A forwarder that does not answer is killed, and so replaced.
func (s *session) call(method string, argument, reply any) error {
	defer s.killUnless("answer the call " + method).Stop()
	return s.await(method, argument, reply)
}

// await is call without a time limit.
func (s *session) await(method string, argument, reply any) error {
	err := s.client.Call("Forwarder."+method, argument, reply)
	if _, refused := errors.AsType[rpc.ServerError](err); err == nil || refused {
		return err
	}
	return fmt.Errorf("%w: %w", errDied, err)
}

// kill keeps the first reason for the log.
func (s *session) kill(reason string) {
	s.killedFor.CompareAndSwap(nil, &reason)
	_ = s.process.Kill() // it may be gone already
}

// killUnless kills the forwarder unless the timer is stopped in time.
func (s *session) killUnless(task string) *time.Timer {
	return time.AfterFunc(patience, func() { s.kill(fmt.Sprintf("it did not %s within %v", task, patience)) })
}

func (s *session) awaitExit() {
	defer s.killUnless("end").Stop()
	<-s.process.Ended
}

// stop ends the forwarder, and waits for that.
func (s *session) stop(cleanup bool) {
	if s.memory != nil {
		_ = s.call("Stop", cleanup, nil) // it may end before it answers
	} else {
		_ = s.process.Signal(unix.SIGTERM) // it may be gone already
	}
	s.awaitExit()
	s.client.Close()
}

// close ends all calls, and wakes Flows.Wait.
func (s *session) close() {
	s.client.Close()
	s.poll.Close()
}
