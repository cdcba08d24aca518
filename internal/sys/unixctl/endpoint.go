package unixctl

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

const (
	maxRequestBytes = 16 << 20
	replyTimeout    = 30 * time.Second
)

// ErrRunning means that another process holds the pid file.
var ErrRunning = errors.New("already running")

// Endpoint is one name under which ovs-appctl finds this process: DIR/NAME.pid
// and DIR/NAME.PID.ctl. Several may share a Registry.
type Endpoint struct {
	pidFile  *os.File
	remote   *stream.Remote
	registry *Registry
	ready    chan struct{}
	release  func()       // closes ready
	replying sync.RWMutex // read-held from a request to its reply
	closing  atomic.Bool
	closed   bool // guarded by replying
}

// Claim locks the pid file and binds the control socket. Clients wait until
// Serve, so that none sees a daemon that is half started.
func Claim(dir, name string, registry *Registry) (*Endpoint, error) {
	e := &Endpoint{registry: registry, ready: make(chan struct{})}
	e.release = sync.OnceFunc(func() { close(e.ready) })
	path := filepath.Join(dir, fmt.Sprintf("%s.%d.ctl", name, os.Getpid()))
	target := stream.Target{Name: "punix:" + path, Transport: stream.Unix, Passive: true, Address: path}
	e.remote = stream.Start(target, stream.Options{}, e.answer)
	err := e.remote.Status().LastError
	if err == nil {
		e.pidFile, err = lockPIDFile(dir, name)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Serve starts answering, and returns at once.
func (e *Endpoint) Serve() { e.release() }

// Leave is Close for a process that will execute itself anew. The pid file stays, as a full disk would take no other.
func (e *Endpoint) Leave() {
	e.pidFile.Close()
	e.pidFile = nil
	e.Close()
}

// Close lets running commands reply, then removes the socket and the pid file.
// So an `exit` command asks for the shutdown and returns; it does not call Close.
func (e *Endpoint) Close() {
	e.closing.Store(true)
	e.replying.Lock()
	e.closed = true
	e.replying.Unlock()
	e.release()
	e.remote.Close()
	if e.pidFile != nil {
		_ = os.Remove(e.pidFile.Name())
		e.pidFile.Close()
		e.pidFile = nil
	}
}

// lockPIDFile takes a POSIX record lock, whose owner ovs-appctl compares with
// the file's contents. Closing any descriptor of the file would release it.
func lockPIDFile(dir, name string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, name+".pid"), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	lockErr := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	text, _ := io.ReadAll(io.LimitReader(file, 32))
	previous, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if lockErr != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w as pid %d; stop it or choose another run directory", file.Name(), ErrRunning, previous)
	}
	if previous != os.Getpid() { // it was killed, and left its socket behind
		_ = os.Remove(filepath.Join(dir, fmt.Sprintf("%s.%d.ctl", name, previous)))
	}
	// In this order the file keeps its block, which a full disk would not give back.
	written, err := file.WriteAt(fmt.Appendln(nil, os.Getpid()), 0)
	if err == nil {
		err = file.Truncate(int64(written))
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

type request struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params []string       `json:"params"`
}

type reply struct {
	ID     jsontext.Value `json:"id"`
	Result any            `json:"result"`
	Error  *string        `json:"error"`
}

func (e *Endpoint) answer(conn net.Conn) error {
	<-e.ready
	limited := &io.LimitedReader{R: conn}
	decoder := jsontext.NewDecoder(limited, jsontext.AllowInvalidUTF8(true))
	for asJSON := false; ; {
		limited.N = maxRequestBytes
		var req request
		if err := json.UnmarshalDecode(decoder, &req); limited.N == 0 {
			tooLong := fmt.Sprintf("a request may have at most %d bytes\n", maxRequestBytes)
			return e.send(conn, reply{ID: req.ID, Error: &tooLong})
		} else if err != nil {
			return err
		}
		if err := e.reply(conn, req, &asJSON); err != nil {
			return err
		}
	}
}

// setOptions is how ovs-appctl 3.4 and later choose a format for the rest of a connection.
const setOptions = "set-options"

func (e *Endpoint) run(req request, asJSON *bool) (result any, err error) {
	switch {
	case req.Method == setOptions:
		option := strings.ToLower(strings.ReplaceAll(strings.Join(req.Params, " "), "=", " "))
		if option != "--format json" && option != "--format text" {
			return nil, errors.New("the only option is --format, which is text or json")
		}
		*asJSON = option == "--format json"
		return "", nil
	case *asJSON:
		return e.registry.report(req.Method, req.Params, true)
	}
	report, err := e.registry.report(req.Method, req.Params, false)
	if _, long := report.(piecewise); long || err != nil {
		return report, err
	}
	return logging.PrintableLines(report.String()), nil
}

func (e *Endpoint) reply(conn net.Conn, req request, asJSON *bool) error {
	e.replying.RLock()
	defer e.replying.RUnlock()
	if e.closed {
		return net.ErrClosed
	}
	result, err := e.run(req, asJSON)
	if long, ok := result.(piecewise); ok && err == nil && !*asJSON {
		return sendPieces(&patientWriter{conn: conn, closing: &e.closing}, req.ID, long)
	}
	message := reply{ID: req.ID, Result: result}
	if err != nil {
		text := strings.TrimSuffix(logging.PrintableLines(err.Error()), "\n") + "\n"
		message.Result, message.Error = nil, &text
	}
	return e.send(conn, message)
}

func (e *Endpoint) send(conn net.Conn, message reply) error {
	return json.MarshalWrite(&patientWriter{conn: conn, closing: &e.closing}, message, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
}

// patientWriter lets a reply take as long as its client keeps reading, until the endpoint closes.
type patientWriter struct {
	conn    net.Conn
	closing *atomic.Bool
	limited bool
}

func (w *patientWriter) Write(b []byte) (int, error) {
	if !w.limited || !w.closing.Load() {
		if err := w.conn.SetWriteDeadline(time.Now().Add(replyTimeout)); err != nil {
			return 0, err
		}
	}
	w.limited = true
	return w.conn.Write(b)
}
