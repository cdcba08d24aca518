package logging

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A rate-limited logger writes each message at most so often.
const (
	rateBurst    = 10
	rateInterval = 10 * time.Second
)

var unlimited atomic.Bool

// RateLimited returns a logger for what a peer or a packet can cause any number of times.
func RateLimited(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(all zapcore.Core) zapcore.Core {
		return limitedCore{all, zapcore.NewSamplerWithOptions(all, rateInterval, rateBurst, 0)}
	}))
}

// LimitRates turns the limits of all the process's loggers on or off.
func LimitRates(on bool) { unlimited.Store(!on) }

type limitedCore struct {
	zapcore.Core
	sampled zapcore.Core
}

func (c limitedCore) With(fields []zapcore.Field) zapcore.Core {
	return limitedCore{c.Core.With(fields), c.sampled.With(fields)}
}

func (c limitedCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if unlimited.Load() {
		return c.Core.Check(entry, checked)
	}
	return c.sampled.Check(entry, checked)
}
