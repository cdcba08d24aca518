package vhostuser

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair() (one, other *net.UnixConn) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	return must(rights.Adopt[*net.UnixConn](fds[0], net.FileConn)), must(rights.Adopt[*net.UnixConn](fds[1], net.FileConn))
}

func state(ring, value uint32) []byte {
	return binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, ring), value)
}

// recorder is a backend that lists what it is told. Each of its rings has come as far as 100 more than its number.
type recorder struct {
	mu    sync.Mutex
	heard []string
}

func (r *recorder) dial() (*net.UnixConn, error) {
	near, far := pair()
	go func() {
		defer far.Close()
		for m, err := read(far); err == nil; m, err = read(far) {
			switch m.close(); m.Request {
			case getFeatures:
				_ = (&Message{Request: getFeatures, Payload: state(0, 7)}).write(far) // the next read fails too
			case getVringBase:
				_ = (&Message{Request: getVringBase, Payload: state(uint32(m.ring()), 100+uint32(m.ring()))}).write(far)
			default:
				r.mu.Lock()
				r.heard = append(r.heard, fmt.Sprintf("%v %x %d", m.Request, m.Payload, len(m.Files)))
				r.mu.Unlock()
			}
		}
	}()
	return near, nil
}

// copied is a session as it arrives in another process.
func copied(s Session) (c Session) {
	dup := func(fds ...int) (copies []int) {
		for _, fd := range fds {
			copies = append(copies, must(unix.Dup(fd)))
		}
		return copies
	}
	c.Listener = dup(s.Listener...)
	for _, g := range s.Guests {
		twin := Guest{Conn: dup(g.Conn)[0]}
		for _, m := range g.Messages {
			twin.Messages = append(twin.Messages, Message{Request: m.Request, Payload: m.Payload, Files: dup(m.Files...)})
		}
		c.Guests = append(c.Guests, twin)
	}
	return c
}

func openFiles() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func TestAGuestMovesToAnotherBackend(t *testing.T) {
	path, file := filepath.Join(t.TempDir(), "vm"), []int{int(os.Stderr.Fd())}
	var first, second recorder
	old, next := &Relay{Path: path, Backend: first.dial}, &Relay{Path: path, Backend: second.dial}
	if err := old.Listen(); err != nil {
		t.Fatal(err)
	}
	before := openFiles() - 1
	old.Run()
	guest := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: path}))
	for _, m := range []Message{
		{Request: setVringCall, Payload: state(0, 0), Files: file}, {Request: setFeatures, Payload: state(1, 1)},
		{Request: setMemTable, Payload: state(9, 9), Files: file}, {Request: setMemTable, Payload: state(2, 2), Files: slices.Repeat(file, 2)},
		{Request: setVringBase, Payload: state(0, 0)}, {Request: setVringBase, Payload: state(1, 0)},
		{Request: setVringKick, Payload: state(0, 0), Files: file}, {Request: setVringKick, Payload: state(1, 0), Files: file},
		{Request: setVringEnable, Payload: state(0, 0)}, {Request: setVringEnable, Payload: state(0, 1)}, {Request: 19, Payload: state(5, 5)},
	} {
		if err := m.write(guest); err != nil {
			t.Fatal(err)
		}
	}
	must(ask(guest, Message{Request: getVringBase, Payload: state(1, 0)}))

	old.Suspend()
	old.Run() // as when the successor fails
	session := copied(old.Suspend())
	if err := (&Message{Request: getFeatures}).write(guest); err != nil { // it waits
		t.Fatal(err)
	}
	if err := old.Close(); err != nil || next.Adopt(session) != nil {
		t.Fatal(err)
	}
	next.Run()
	var want []string
	for _, m := range []Message{
		{Request: setFeatures, Payload: state(1, 1)}, {Request: setMemTable, Payload: state(2, 2), Files: []int{0, 0}},
		{Request: setVringBase, Payload: state(1, 101)}, {Request: setVringBase, Payload: state(0, 100)},
		{Request: setVringCall, Payload: state(0, 0), Files: file}, {Request: setVringKick, Payload: state(0, 0), Files: file}, {Request: setVringEnable, Payload: state(0, 1)},
	} {
		want = append(want, fmt.Sprintf("%v %x %d", m.Request, m.Payload, len(m.Files)))
	}
	if second.mu.Lock(); !slices.Equal(second.heard, want) {
		t.Errorf("the second backend heard\n%q, want\n%q", second.heard, want)
	}
	second.mu.Unlock()
	if reply := must(read(guest)); reply.Request != getFeatures {
		t.Errorf("the guest's reply is %+v", reply)
	}
	newcomer := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: path}))
	must(ask(newcomer, Message{Request: getFeatures}))

	if err := next.Close(); err != nil {
		t.Fatal(err)
	}
	if m, err := read(guest); err == nil {
		t.Errorf("after the end the guest got %+v", m)
	}
	guest.Close()
	newcomer.Close()
	for deadline := time.Now().Add(time.Minute); openFiles() != before && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // for the backends
	}
	if _, err := os.Stat(path); err == nil || openFiles() != before {
		t.Errorf("%d files were open, and now %d; the socket: %v", before, openFiles(), err)
	}
}

func FuzzSetup(f *testing.F) {
	f.Add([]byte{10, 0, 0, 0, 1, 0, 0, 0, 8, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 37, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5})
	f.Fuzz(func(t *testing.T, sent []byte) {
		guest, relay := pair()
		defer relay.Close()
		must(guest.Write(sent[:min(len(sent), 1<<14)]))
		guest.Close()
		var s setup
		for m, err := read(relay); err == nil; m, err = read(relay) {
			s.note(m)
		}
		seen := map[[2]int]bool{}
		for _, m := range s.ordered() {
			name := [2]int{int(m.Request), m.ring()}
			if seen[name] || !slices.Contains(lasting, m.Request) {
				t.Fatalf("%+v is kept in vain", m)
			}
			seen[name] = true
		}
	})
}
