package ofproto

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

const (
	// replyBacklog is how far a peer may fall behind before its requests wait.
	replyBacklog = 256 << 10
	// maxBacklog is how far it may fall behind the messages that are never dropped.
	maxBacklog   = 256 << 20
	helloTimeout = time.Minute
	admitAfter   = 2 * time.Second
)

var (
	errSilent    = errors.New("no answer to an inactivity probe")
	errRestoring = errors.New("controllers wait until other_config:flow-restore-wait is cleared")
)

// conn is one OpenFlow connection. The switch's lock guards what is below out.
type conn struct {
	s          *Switch
	b          *Bridge
	controller *controller
	socket     net.Conn
	in         *bufio.Reader
	out        *outbox

	codec    openflow.Codec
	request  []byte // the message being handled
	owed     []byte // replies that wait for publication
	joined   time.Time
	heard    bool // from the peer, since its hello
	admitted bool
	hungUp   bool
	probing  bool
	serial   uint64 // by which refusals name it; 0 before the first

	role         openflow.Role
	controllerID uint16
	missSendLen  uint16
	async        openflow.AsyncConfig
	// Until a connection chooses otherwise, it hears of its demotion whatever its masks say.
	choseRoleStatus bool

	missLimiter, actionLimiter *limiter
	packetIns                  []uint64 // where in the outbox the unsent ones end

	bundles      map[uint32]*bundle
	bundledBytes int
	staging      staging
	monitors     monitors
	unfinished   map[uint32]*multipart // by xid
}

func (c *conn) primary() bool { return c.controller.primary() }

// hangUp ends the connection without waiting. An active one is dialled again.
func (c *conn) hangUp() {
	c.hungUp = true
	c.out.close()
	c.s.running.Go(func() { c.socket.Close() }) // closing TLS writes to the peer
}

// serve runs a connection to its end.
func (ctl *controller) serve(socket net.Conn) error {
	c := &conn{
		s: ctl.bridge.s, b: ctl.bridge, controller: ctl, socket: socket,
		in: bufio.NewReaderSize(socket, openflow.MaxMessageLen+1), out: newOutbox(), role: openflow.RoleEqual,
		unfinished: map[uint32]*multipart{},
	}
	var err error
	if c.codec.Version, err = c.b.greet(socket, c.in); err != nil {
		return err
	}
	if err := c.join(); err != nil {
		return err
	}
	written := make(chan error)
	go func() {
		err := c.out.drain(socket)
		socket.Close()
		written <- err
	}()
	err = c.readMessages()
	c.leave()
	// A peer that only stopped sending is still owed its replies.
	if errors.Is(err, io.EOF) || errors.Is(err, openflow.ErrBadLen) {
		c.out.waitBelow(0, defaultProbe)
	}
	c.out.close()
	socket.Close()
	if writeErr := <-written; errors.Is(err, net.ErrClosed) && writeErr != nil {
		return writeErr
	}
	return err
}

// peekMessage waits for a whole message, and returns it without consuming it.
func peekMessage(in *bufio.Reader) ([]byte, error) {
	header, err := in.Peek(openflow.HeaderLen)
	if err != nil {
		return nil, err
	}
	if n := openflow.MessageLen(header); n >= openflow.HeaderLen {
		return in.Peek(n)
	}
	return header, fmt.Errorf("%w: a message is shorter than its header", openflow.ErrBadLen)
}

// greet exchanges hellos, and returns the version agreed on.
func (b *Bridge) greet(socket net.Conn, in *bufio.Reader) (openflow.Version, error) {
	b.s.lock()
	ours := b.versions
	b.s.unlock()
	codec := openflow.Codec{Version: ours.Highest()}
	if err := socket.SetDeadline(time.Now().Add(helloTimeout)); err != nil {
		return 0, err
	}
	if _, err := socket.Write(codec.Append(nil, 0, &openflow.Hello{Versions: ours})); err != nil {
		return 0, err
	}
	hello, err := peekMessage(in)
	if err != nil {
		return 0, err
	}
	version, err := openflow.Negotiate(ours, hello)
	if err != nil {
		b.s.peerLog.Warn("version negotiation failed; give the client one of the bridge's protocols, as with ovs-ofctl -O",
			zap.String("bridge", b.name), zap.Stringer("protocols", ours), zap.Error(err))
		codec.Version = version
		_, _ = socket.Write(codec.AppendError(nil, hello, err)) // the peer may have left already
		return 0, err
	}
	_, _ = in.Discard(len(hello)) // it was peeked
	return version, socket.SetDeadline(time.Time{})
}

func (c *conn) join() error {
	if !c.s.awaitRecovery() {
		return net.ErrClosed
	}
	c.s.lock()
	defer c.s.unlock()
	if c.s.restoring && c.controller.config.Target != "" {
		return errRestoring
	}
	c.codec.TLV, c.staging.seen = c.b.tlv, c.b.relay.total
	c.joined = c.s.now()
	c.inheritRole()
	if !c.controller.config.NoAsync {
		c.async = openflow.DefaultAsync(c.codec.Version)
	}
	if c.primary() {
		c.missSendLen = defaultMissSendLen
	}
	c.reconfigure(ControllerConfig{})
	c.b.conns[c] = struct{}{}
	c.b.updateMissListeners()
	return nil
}

// reconfigure follows a change to the controller's settings.
func (c *conn) reconfigure(old ControllerConfig) {
	config := c.controller.config
	if config.RateLimit != old.RateLimit || config.BurstLimit != old.BurstLimit {
		c.missLimiter = newLimiter(config.RateLimit, config.BurstLimit)
		c.actionLimiter = newLimiter(config.RateLimit, config.BurstLimit)
	}
	if old.BarrierTransactions && !config.BarrierTransactions {
		c.hangUp() // the rest of a staged transaction must not apply by itself
	}
	c.armProbe()
}

func (c *conn) leave() {
	c.s.lock()
	defer c.s.unlock()
	c.standDown()
	delete(c.b.conns, c)
	delete(c.b.monitoring, c)
	if c.admitted {
		c.controller.admitted--
	}
	c.b.updateMissListeners()
}

// armProbe limits how long the next read may wait.
func (c *conn) armProbe() {
	var deadline time.Time
	if interval := c.controller.probeInterval(); interval > 0 {
		deadline = time.Now().Add(interval)
	}
	_ = c.socket.SetReadDeadline(deadline) // fails only if the read will
}

func (c *conn) readMessages() error {
	for {
		message, err := peekMessage(c.in)
		c.s.lockBatch()
		switch {
		case err == nil:
			c.probing = false
			c.handleBuffered()
		case errors.Is(err, openflow.ErrBadLen):
			c.refuse(message, err)
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = c.probe()
		}
		if err == nil && (c.hungUp || !c.waitForPeer()) {
			err = net.ErrClosed
		}
		c.armProbe()
		c.s.unlockBatch()
		if err != nil {
			return err
		}
	}
}

func (c *conn) probe() error {
	if c.probing {
		return errSilent
	}
	c.probing = true
	c.notify(&openflow.EchoRequest{})
	return nil
}

// handleBuffered handles the whole messages that have been read, until replies pile up.
func (c *conn) handleBuffered() {
	data, _ := c.in.Peek(c.in.Buffered())
	rest := data
	for len(rest) >= openflow.HeaderLen && !c.behind() && !c.hungUp {
		n := openflow.MessageLen(rest)
		if n < openflow.HeaderLen || n > len(rest) {
			break
		}
		c.handle(rest[:n])
		rest = rest[n:]
	}
	c.settle()
	_, _ = c.in.Discard(len(data) - len(rest)) // it was peeked
}

func (c *conn) behind() bool { return c.out.backlog() > replyBacklog }

// waitForPeer lets go of the lock while the peer is behind with reading. It
// reports false if the connection ends instead, as it does when the peer takes
// nothing for two probe intervals.
func (c *conn) waitForPeer() (open bool) {
	if !c.behind() {
		return true
	}
	patience := 2 * c.controller.probeInterval()
	c.s.unlocked(func() { open = c.out.waitBelow(replyBacklog, patience) })
	return open
}

// admit counts the peer as a controller that has taken charge of the bridge.
func (c *conn) admit() {
	if !c.admitted {
		c.admitted = true
		c.controller.admitted++
		c.b.applyFailMode()
	}
}

func (c *conn) tick() {
	// A controller that turns the switch away does so at once. One that stays may only wait for packet-ins.
	if (c.heard || c.controller.probeInterval() < 0) && c.s.now().Sub(c.joined) >= admitAfter {
		c.admit()
	}
	c.missLimiter.release(c.s.now(), c.queuePacketIn)
	c.actionLimiter.release(c.s.now(), c.queuePacketIn)
	c.expireBundles()
	c.expireMultiparts()
	c.expireStaged()
	c.resumeMonitors()
	if backlog := c.out.backlog(); backlog > maxBacklog {
		c.b.log.Warn("dropping a controller that does not read", zap.Int("backlog", backlog))
		c.hangUp()
	}
}

// send queues encoded messages, and returns where they end in the outbox.
func (c *conn) send(messages []byte) uint64 {
	c.showSnoopers(messages)
	return c.out.send(messages)
}

// sendScratch sends messages that were appended to the switch's scratch buffer.
func (c *conn) sendScratch(messages []byte) {
	c.send(messages)
	if cap(messages) <= keptBuffer {
		c.s.scratch = messages[:0]
	}
}

// reply answers the request that is being handled.
func (c *conn) reply(m openflow.Message) {
	c.sendScratch(c.codec.AppendReply(c.s.scratch, c.request, m))
}

// notify sends a message that answers nothing.
func (c *conn) notify(m openflow.Message) { c.sendScratch(c.codec.Append(c.s.scratch, 0, m)) }

func (c *conn) refuse(request []byte, err error) {
	c.settle()
	c.s.peerLog.Info("refused an OpenFlow request", zap.String("bridge", c.b.name), zap.Error(err))
	c.noteRefusal(request, err)
	if openflow.IsError(request) { // or two peers could trade errors for ever
		return
	}
	codec := &c.codec
	if version := openflow.Version(request[0]); errors.Is(err, openflow.ErrBadVersion) && openflow.AllVersions.Has(version) {
		codec = &openflow.Codec{Version: version} // the one that the peer evidently reads
	}
	c.sendScratch(codec.AppendError(c.s.scratch, request, err))
}
