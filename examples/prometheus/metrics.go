package main

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/claimcache/claimcache/cache"
)

// metrics exports one cache file. Scopes are left out, since a label for each user has no bound.
type metrics struct {
	now      func() time.Time
	registry *prometheus.Registry

	events, written   *prometheus.CounterVec
	reclaimed, missed prometheus.Counter
	requests          *prometheus.HistogramVec
}

func newMetrics(now func() time.Time) *metrics {
	registry := prometheus.NewRegistry()
	auto := promauto.With(registry)
	return &metrics{
		now: now, registry: registry,
		events: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "claimcache_events_total", Help: "Commits, resets, rotations, lost claims and changes of leader.",
		}, []string{"collection", "kind"}),
		written: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "claimcache_written_rows_total", Help: "Rows that commits and resets have written.",
		}, []string{"collection"}),
		reclaimed: auto.NewCounter(prometheus.CounterOpts{Name: "claimcache_reclaimed_generations_total", Help: "Generations deleted."}),
		missed:    auto.NewCounter(prometheus.CounterOpts{Name: "claimcache_missed_events_total", Help: "Events that were not counted."}),
		requests: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "claimcache_request_duration_seconds", Help: "Requests to the source.",
		}, []string{"collection", "request", "wait", "outcome"}),
	}
}

// handler serves what it can even if one run cannot be read, as when the file is damaged.
func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, Registry: m.registry})
}

// trace is the hook for [cache.Trace].
func (m *metrics) trace(ctx context.Context, span cache.Span) (context.Context, func(error)) {
	began := m.now()
	return ctx, func(err error) {
		outcome := "ok"
		if errors.Is(err, context.Canceled) {
			outcome = "cancelled"
		} else if err != nil {
			outcome = "failed"
		}
		m.requests.WithLabelValues(span.Collection, span.Name, strconv.FormatBool(span.Wait), outcome).Observe(m.now().Sub(began).Seconds())
	}
}

// addFile exports a file's size, and counts its events until it closes or ctx ends.
func (m *metrics) addFile(ctx context.Context, db *cache.DB) {
	auto := promauto.With(m.registry)
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "claimcache_file_bytes", Help: "The size of the file."}, func() float64 {
		file, _ := db.Size()
		return float64(file)
	})
	auto.NewGaugeFunc(prometheus.GaugeOpts{Name: "claimcache_wal_bytes", Help: "The size of its write-ahead log."}, func() float64 {
		_, wal := db.Size()
		return float64(wal)
	})
	events := db.Events(ctx)
	go func() {
		for e := range events {
			m.count(e)
		}
	}()
}

func (m *metrics) count(e cache.Event) {
	switch e.Kind {
	case cache.EventReclaim:
		m.reclaimed.Add(float64(e.Count))
	case cache.EventMissed:
		m.missed.Add(float64(e.Count))
	case cache.EventCommit, cache.EventReset:
		m.written.WithLabelValues(e.Collection).Add(float64(e.Count))
		fallthrough
	default:
		m.events.WithLabelValues(e.Collection, string(e.Kind)).Inc()
	}
}

// addRun exports the status of a collection's run, which each scrape reads.
func (m *metrics) addRun(collection string, run *cache.Run) {
	// Prometheus sees the first increase of a counter only if it has seen it at zero.
	for _, kind := range []cache.EventKind{
		cache.EventCommit, cache.EventReset, cache.EventRotation, cache.EventClaimLost, cache.EventLeadTaken, cache.EventLeadEnded,
	} {
		m.events.WithLabelValues(collection, string(kind))
	}
	m.registry.MustRegister(newRunGauges(collection, run, m.now))
}
