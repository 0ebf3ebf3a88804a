package main

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/claimcache/claimcache/cache"
)

const statusTimeout = 5 * time.Second

// runGauges is a collector that makes all of a run's gauges from one status.
type runGauges struct {
	run   *cache.Run
	now   func() time.Time
	began time.Time

	lag, state, leader, rows, outbox, outboxAge *prometheus.Desc
}

func newRunGauges(collection string, run *cache.Run, now func() time.Time) *runGauges {
	desc := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("claimcache_"+name, help, labels, prometheus.Labels{"collection": collection})
	}
	return &runGauges{
		run: run, now: now, began: now(),
		lag:       desc("lag_seconds", "The time since the source confirmed the copy, or since the run began if it never has."),
		state:     desc("state", "1 for the run's state.", "state"),
		leader:    desc("leader", "1 if this run talks to the source."),
		rows:      desc("rows", "The confirmed rows."),
		outbox:    desc("outbox_mutations", "The mutations in the outbox.", "state"),
		outboxAge: desc("outbox_age_seconds", "The age of the oldest unconfirmed mutation, or 0."),
	}
}

func (g *runGauges) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{g.lag, g.state, g.leader, g.rows, g.outbox, g.outboxAge} {
		descs <- desc
	}
}

func (g *runGauges) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	s, err := g.run.Status(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(g.state, err)
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	now, leader := g.now(), 0.0
	if s.Leader {
		leader = 1
	}
	gauge(g.lag, now.Sub(cmp.Or(s.ConfirmedAt, g.began)).Seconds())
	gauge(g.state, 1, string(s.State))
	gauge(g.leader, leader)
	gauge(g.rows, float64(s.Rows))
	gauge(g.outbox, float64(s.Unconfirmed), "unconfirmed")
	gauge(g.outbox, float64(s.Undecided), "undecided")
	gauge(g.outboxAge, now.Sub(cmp.Or(s.OldestUnconfirmed, now)).Seconds())
}
