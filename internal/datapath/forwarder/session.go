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
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// patience is how long a forwarder whose workers go on may take to start, answer or stop before it is killed.
const patience = 60 * time.Second

var (
	errDied = errors.New("the forwarder died")
	errHung = errors.New("it was found hung")
)

// otherVersion is the error of meeting a forwarder that speaks another protocol.
type otherVersion struct{ conntrack *conntrack.Settings }

func (otherVersion) Error() string { return "the forwarder is of another version" }

// session is the connection to one forwarder process. Its memory stays mapped
// for as long as the session is reachable.
type session struct {
	memory    *datapath.Memory
	client    *rpc.Client
	process   *os.Process
	poll      *os.File // the poll bell, for the runtime's poller
	dead      atomic.Bool
	killedFor atomic.Pointer[string]
	exited    chan struct{}
	left      chan struct{} // closed when the forwarder is left to another control process
}

// spawn starts a forwarder and meets it.
func spawn(options Options) (*session, error) {
	cmd := exec.Command(options.Command[0], options.Command[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	// The runtime's preemption signals would only interrupt PMDs, which ignore them.
	cmd.Env = append(os.Environ(), "GODEBUG=asyncpreemptoff=1,"+os.Getenv("GODEBUG"))
	// In a session of its own it outlives this process and its terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the forwarder: %w", err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for deadline := time.Now().Add(patience); ; {
		s, err := meet(options.RunDir)
		if err == nil {
			return s, nil
		}
		if _, other := errors.AsType[otherVersion](err); other || time.Now().After(deadline) {
			return nil, errors.Join(err, cmd.Process.Kill())
		}
		select {
		case err := <-ended:
			return nil, fmt.Errorf("the forwarder ended as it started; its log says why: %w", err)
		case <-time.After(time.Millisecond):
		}
	}
}

// meet connects to the forwarder of a run directory. One of another version is ended.
func meet(runDir string) (*session, error) {
	conn, err := stream.Dial(context.Background(), datapath.Socket(runDir), nil)
	if err != nil {
		return nil, err
	}
	s := &session{exited: make(chan struct{}), left: make(chan struct{})}
	greeting, fds, err := s.readGreeting(conn.(*net.UnixConn))
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("greet the forwarder: %w", err)
	}
	if s.client = rpc.NewClient(conn); greeting.Protocol != datapath.Protocol {
		rights.Close(fds...)
		defer conn.Close()
		var other otherVersion
		if isFirstRelease(greeting.Protocol) {
			other.conntrack = s.firstReleaseSettings()
		}
		_ = s.process.Signal(unix.SIGTERM) // it may be gone already
		s.awaitExit()
		return nil, other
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
		err = s.follow(int(peer.Pid))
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
	<-s.exited
	return greeting, nil, errHung
}

// follow closes s.exited when the process, which need not be our child, has ended.
func (s *session) follow(pid int) (err error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		s.process, err = os.FindProcess(pid)
	}
	if err != nil {
		return fmt.Errorf("watch the forwarder, process %d: %w", pid, err)
	}
	go func() {
		defer unix.Close(fd)
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		s.dead.Store(true)
		close(s.exited)
	}()
	return nil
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
	<-s.exited
}

// stop ends the forwarder, and waits for that.
func (s *session) stop(cleanup bool) {
	_ = s.call("Stop", cleanup, nil) // it may end before it answers
	s.awaitExit()
	s.client.Close()
}
