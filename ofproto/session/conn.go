package session

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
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

// conn is one OpenFlow connection. The lock guards what is below probing.
type conn struct {
	s          *bridge.Switch
	b          *Bridge
	controller *controller
	socket     net.Conn
	in         *inbox
	out        *outbox
	lookout    lookout
	heard      atomic.Bool // from the peer, since its hello
	probing    atomic.Bool

	codec    openflow.Codec
	request  []byte // the message being handled
	owed     []byte // replies that wait for publication
	joined   time.Time
	admitted bool
	hungUp   bool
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
	c.s.Go(func(context.Context) { c.socket.Close() }) // closing TLS writes to the peer
}

// serve runs a connection to its end.
func (ctl *controller) serve(socket net.Conn) error {
	c := &conn{
		s: ctl.bridge.Switch, b: ctl.bridge, controller: ctl, socket: socket,
		in: newInbox(socket), out: newOutbox(), role: openflow.RoleEqual,
		unfinished: map[uint32]*multipart{},
	}
	var err error
	if c.codec.Version, err = c.b.greet(socket, c.in); err != nil {
		return err
	}
	written := make(chan error)
	go func() {
		err := c.out.Drain(socket)
		socket.Close()
		written <- err
	}()
	if err = c.join(); err == nil {
		err = c.readMessages()
		c.leave()
	}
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

// greet exchanges hellos, and returns the version agreed on.
func (b *Bridge) greet(socket net.Conn, in *inbox) (openflow.Version, error) {
	ours := b.allowedVersions()
	codec := openflow.Codec{Version: ours.Highest()}
	if err := socket.SetDeadline(time.Now().Add(helloTimeout)); err != nil {
		return 0, err
	}
	if _, err := socket.Write(codec.Append(nil, 0, &openflow.Hello{Versions: ours})); err != nil {
		return 0, err
	}
	hello, err := in.next()
	if err != nil {
		return 0, err
	}
	version, err := openflow.Negotiate(ours, hello)
	if err != nil {
		b.Switch.PeerLog.Warn("version negotiation failed; give the client one of the bridge's protocols, as with ovs-ofctl -O",
			zap.String("bridge", b.Name), zap.Stringer("protocols", ours), zap.Error(err))
		codec.Version = version
		_, _ = socket.Write(codec.AppendError(nil, hello, err)) // the peer may have left already
		return 0, err
	}
	in.discard(len(hello))
	return version, socket.SetDeadline(time.Time{})
}

func (c *conn) join() error {
	var open bool
	if c.slowly(func() { open = c.s.AwaitOpen() }); !open {
		return net.ErrClosed
	}
	c.s.Lock()
	defer c.s.Unlock()
	if c.s.Restoring && c.controller.config.Target != "" {
		return errRestoring
	}
	c.codec.TLV, c.staging.seen = c.b.Pipeline.TLV, c.b.relay.total
	c.joined = c.s.Now()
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
	if !c.lookout.posted { // whose deadline is its own
		c.armProbe()
	}
}

func (c *conn) leave() {
	c.s.Lock()
	defer c.s.Unlock()
	c.standDown()
	delete(c.b.conns, c)
	delete(c.b.monitoring, c)
	if c.admitted {
		c.controller.admitted--
	}
	c.b.updateMissListeners()
}

// armProbe limits how long the next read may wait. It needs no lock.
func (c *conn) armProbe() {
	var deadline time.Time
	if interval := c.controller.probeInterval(); interval > 0 {
		deadline = time.Now().Add(interval)
	}
	_ = c.socket.SetReadDeadline(deadline) // fails only if the read will
}

func (c *conn) readMessages() error {
	for {
		c.armProbe()
		message, err := c.in.next()
		if err == nil && !c.behind() && c.answerEcho(message, c.in.position) {
			c.in.discard(len(message))
			continue
		}
		c.s.LockBatch()
		switch {
		case err == nil:
			c.probing.Store(false)
			c.handleBuffered()
		case errors.Is(err, openflow.ErrBadLen):
			c.refuse(message, err)
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = c.probe()
		}
		if err == nil && (c.hungUp || !c.waitForPeer()) {
			err = net.ErrClosed
		}
		c.s.UnlockBatch()
		if err != nil {
			return err
		}
	}
}

func (c *conn) probe() error {
	if c.probing.Swap(true) {
		return errSilent
	}
	c.notify(&openflow.EchoRequest{})
	return nil
}

// handleBuffered handles the whole messages that have been read, until replies pile up.
func (c *conn) handleBuffered() {
	for n, end := 1, c.in.position+uint64(c.in.buffered()); c.in.position < end && !c.behind() && !c.hungUp; n++ {
		message := c.in.at(c.in.position)
		if message == nil {
			break
		}
		if c.isEcho(message) {
			c.settle()
			c.s.Publish()
			c.answerEcho(message, c.in.position)
		} else {
			c.handle(message)
		}
		if c.in.discard(len(message)); n%messagesPerPause == 0 {
			c.s.Pause()
		}
	}
	c.settle()
}

const messagesPerPause = 128

func (c *conn) behind() bool { return c.out.backlog() > replyBacklog }

// waitForPeer lets go of the lock while the peer is behind with reading. It
// reports false if the connection ends instead, as it does when the peer takes
// nothing for two probe intervals.
func (c *conn) waitForPeer() (open bool) {
	if !c.behind() {
		return true
	}
	patience := 2 * c.controller.probeInterval()
	c.s.Unlocked(func() { open = c.out.waitBelow(replyBacklog, patience) })
	return open
}

// admit counts the peer as a controller that has taken charge of the bridge.
func (c *conn) admit() {
	if !c.admitted {
		c.admitted = true
		c.controller.admitted++
	}
}

func (c *conn) tick() {
	// A controller that turns the switch away does so at once. One that stays may only wait for packet-ins.
	if (c.heard.Load() || c.controller.probeInterval() < 0) && c.s.Now().Sub(c.joined) >= admitAfter {
		c.admit()
	}
	c.missLimiter.release(c.s.Now(), c.queuePacketIn)
	c.actionLimiter.release(c.s.Now(), c.queuePacketIn)
	c.expireBundles()
	c.expireMultiparts()
	c.expireStaged()
	c.resumeMonitors()
	if backlog := c.out.backlog(); backlog > maxBacklog {
		c.b.Log.Warn("dropping a controller that does not read", zap.Int("backlog", backlog))
		c.hangUp()
	}
}

// send queues encoded messages, and returns where they end in the outbox.
func (c *conn) send(messages []byte) uint64 {
	c.showSnoopers(messages)
	return c.out.send(messages)
}

// sendScratch sends messages that were appended to the bridge's scratch buffer.
func (c *conn) sendScratch(messages []byte) {
	c.send(messages)
	if cap(messages) <= keptBuffer {
		c.b.scratch = messages[:0]
	}
}

// takeScratch returns the scratch buffer for use across a pause.
func (b *Bridge) takeScratch() (buffer []byte) {
	buffer, b.scratch = b.scratch, nil
	return buffer
}

// reply answers the request that is being handled.
func (c *conn) reply(m openflow.Message) {
	c.sendScratch(c.codec.AppendReply(c.b.scratch, c.request, m))
}

// notify sends a message that answers nothing.
func (c *conn) notify(m openflow.Message) { c.sendScratch(c.codec.Append(c.b.scratch, 0, m)) }

// refuse answers a request with an error, behind the replies that are owed. It may pause.
func (c *conn) refuse(request []byte, err error) {
	c.settle()
	c.sendError(request, err)
}

func (c *conn) sendError(request []byte, err error) {
	c.s.PeerLog.Info("refused an OpenFlow request", zap.String("bridge", c.b.Name), zap.Error(err))
	c.noteRefusal(request, err)
	if openflow.IsError(request) { // or two peers could trade errors for ever
		return
	}
	codec := &c.codec
	if version := openflow.Version(request[0]); errors.Is(err, openflow.ErrBadVersion) && openflow.AllVersions.Has(version) {
		codec = &openflow.Codec{Version: version} // the one that the peer evidently reads
	}
	c.sendScratch(codec.AppendError(c.b.scratch, request, err))
}

// replyOncePublished answers the request after packets see all changes so far.
// Transactions that have arrived behind it are published together with those.
func (c *conn) replyOncePublished(m openflow.Message) {
	c.owed = c.codec.AppendReply(c.owed, c.request, m)
}

// settle sends the replies that wait for publication.
func (c *conn) settle() {
	if len(c.owed) > 0 {
		c.slowly(c.s.Sync)
		c.send(c.owed)
		c.owed = c.owed[:0]
	}
}
