package feed

import (
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var now = time.Unix(1_000_000, 0)

func ago(d time.Duration) wall.Time { return wall.At(now.Add(-d)) }

func pause(d time.Duration) retry.Backoff { return retry.Backoff{}.AtLeast(now, d) }

// A scene is a planner with a look. It starts as an eager stream that has just got up to date.
type scene struct {
	p  planner
	at look
}

type edit func(*scene)

func newScene(edits ...edit) *scene {
	s := &scene{
		p: planner{
			info: source.Info{Mode: source.Eager}, subsetBytes: 1000, began: now.Add(-time.Hour),
			stream: current, synced: true, size: size{0, exactly}, loadBackoff: map[int64]retry.Backoff{},
		},
		at: look{
			State: store.State{Evidence: generation.Complete, ConfirmedAt: ago(time.Second)},
			now:   now, tokens: store.Tokens{Token: []byte("t")}, catalog: demand.NewCatalog(),
		},
	}
	for _, edit := range edits {
		edit(s)
	}
	s.p.observe(s.at)
	return s
}

func onDemand(s *scene)  { s.p.info.Mode, s.at.Evidence = source.OnDemand, generation.Unknown }
func refetches(s *scene) { onDemand(s); s.p.info.Refetch, s.p.info.Every = true, time.Minute }
func polls(s *scene)     { s.p.info.Every = time.Minute }
func ticket(s *scene)    { s.at.Asked++ }
func inRound(s *scene)   { s.p.round = newRound(s.at) }
func tried(s *scene)     { s.p.tried = s.at.Asked }
func resync(s *scene)    { ticket(s); s.at.Resync = s.at.Asked }
func empty(s *scene)     { s.at.Evidence, s.at.tokens.Token = generation.Unknown, nil }
func staged(s *scene)    { s.at.Staging, s.at.Staged = true, 5 }
func marked(s *scene)    { s.at.tokens.Checkpoint = []byte("c") }
func backsOff(s *scene)  { s.p.stream, s.p.backoff = unsure, pause(time.Second) }
func onHold(s *scene)    { s.p.hold = pause(time.Minute) }
func aside(s *scene)     { empty(s); s.p.info.Mode, s.p.role = source.Progressive, sideWorker }

func paused(from, to time.Duration) edit {
	return func(s *scene) { s.at.PausedAt, s.at.NotBefore = ago(-from), ago(-to) }
}

func lacksProof(pulls int) edit { return func(s *scene) { s.p.stream, s.p.unproven = behind, pulls } }

func crowded(c crowding) edit { return func(s *scene) { s.p.crowding = c } }

func stands(stream standing) edit { return func(s *scene) { s.p.stream = stream } }

func stores(subsets ...demand.Subset) edit {
	return func(s *scene) { s.at.catalog = demand.NewCatalog(subsets...) }
}

// wanted returns a subset that a read is waiting for.
func wanted(id int64) demand.Subset {
	shape := &demand.Shape{Key: demand.Key(strconv.FormatInt(id, 10))}
	return demand.Subset{Shape: shape, Usage: demand.Usage{ID: id, Demands: 1, UsedAt: ago(0)}, Rev: id, Asked: 1}
}

// inUse returns a demanded subset that was loaded some time ago.
func inUse(id int64, age time.Duration) demand.Subset {
	s := wanted(id)
	s.Settled, s.Served, s.LoadedAt = true, 1, ago(age)
	return s
}

// idle returns a subset of 400 bytes that was last read some time ago.
func idle(id int64, age time.Duration) demand.Subset {
	s := inUse(id, age)
	s.Demands, s.UsedAt, s.Bytes = 0, ago(age), 400
	return s
}

func TestWhatAWorkerDoesNext(t *testing.T) {
	first, stale, failing, abandoned := wanted(1), inUse(2, 2*time.Minute), wanted(3), wanted(4)
	failing.Failed, abandoned.Demands = 1, 0
	refused := failing
	refused.Failure = "forbidden"
	invalid := idle(5, time.Second)
	invalid.Asked++
	failedLately := func(s *scene) { s.p.loadBackoff[1], s.p.loadBackoff[3] = pause(time.Second), pause(time.Second) }
	takes := func(bytes int64, known precision) edit { return func(s *scene) { s.p.size = size{bytes, known} } }
	three := stores(idle(1, time.Second), idle(2, time.Minute), inUse(3, time.Hour))
	inASecond, never := sleep{now.Add(time.Second)}, sleep{wall.Never()}

	for name, c := range map[string]struct {
		given []edit
		want  action
	}{
		"a stream that is up to date waits":          {nil, plan{pace: waiting}},
		"a new leader asks the server":               {[]edit{stands(unsure)}, plan{}},
		"a ticket is answered without waiting":       {[]edit{ticket}, plan{}},
		"after an early end it may wait":             {[]edit{stands(behind)}, plan{pace: waiting}},
		"a ticket sits through one early end only":   {[]edit{ticket, stands(behind)}, plan{pace: strict}},
		"a failure does not undo that":               {[]edit{stands(behindUnsure)}, plan{pace: strict}},
		"a missing proof is pulled for at once":      {[]edit{polls, lacksProof(1)}, plan{}},
		"and never in a waiting pull":                {[]edit{lacksProof(3)}, plan{}},
		"now and then the worker insists":            {[]edit{lacksProof(2)}, plan{pace: insistent, patience: 2 * time.Second}},
		"each time for longer":                       {[]edit{lacksProof(16)}, plan{pace: insistent, patience: 16 * time.Second}},
		"up to a bound":                              {[]edit{lacksProof(1 << 20)}, plan{pace: insistent, patience: maxPatience}},
		"a poller sleeps out its pause":              {[]edit{polls}, sleep{now.Add(59 * time.Second)}},
		"a poller's first pull is at once":           {[]edit{polls, func(s *scene) { s.p.synced = false }}, plan{}},
		"MaxAge spares even the first pull":          {[]edit{func(s *scene) { s.p.synced, s.p.maxAge = false, 2*time.Second }}, inASecond},
		"a confirmation in the future has no age":    {[]edit{polls, func(s *scene) { s.at.ConfirmedAt = ago(-time.Hour) }}, plan{}},
		"a failure backs off":                        {[]edit{backsOff}, inASecond},
		"a new ticket cuts the backoff short":        {[]edit{backsOff, ticket}, plan{}},
		"but only once":                              {[]edit{backsOff, ticket, tried}, inASecond},
		"no ticket cuts a hold short":                {[]edit{onHold, ticket}, sleep{now.Add(time.Minute)}},
		"nor a wait that the server asked for":       {[]edit{paused(0, time.Minute), resync}, sitOut{}},
		"which stops loads too":                      {[]edit{paused(0, time.Minute), aside, stores(first)}, sitOut{}},
		"but not what needs no server":               {[]edit{paused(0, time.Minute), refetches, inRound}, endRound{}},
		"it is removed at its very end":              {[]edit{paused(-time.Minute, 0)}, movePause{}},
		"and follows a clock that steps back":        {[]edit{paused(time.Hour, time.Hour+time.Minute)}, movePause{now.Add(time.Minute)}},
		"a starved rebase holds back the pulls":      {[]edit{ticket, func(s *scene) { s.at.OvertakenAt = wall.At(now.Add(time.Second - store.HoldFor)) }}, inASecond},
		"a first load starts from nothing":           {[]edit{empty}, plan{start: fromNothing, pace: strict}},
		"so does a resync":                           {[]edit{resync}, plan{start: fromNothing, pace: strict}},
		"a first load goes on from its checkpoint":   {[]edit{empty, staged, marked}, plan{start: fromStaging, pace: strict}},
		"staged rows without one are useless":        {[]edit{empty, staged}, plan{start: fromNothing, pace: strict}},
		"so are those from before a resync":          {[]edit{staged, marked, resync}, plan{start: fromNothing, pace: strict}},
		"and those of a broken stream":               {[]edit{staged, marked, stands(broken)}, plan{start: fromNothing, pace: strict}},
		"a load need not ask the stream's server":    {[]edit{onDemand, stores(first)}, plan{subset: &first, lagging: true}},
		"unless a ticket waits":                      {[]edit{onDemand, stores(first), ticket}, plan{subset: &first}},
		"a hold stops loads too":                     {[]edit{onDemand, stores(first), onHold}, sleep{now.Add(time.Minute)}},
		"a load that failed backs off":               {[]edit{aside, stores(failing), failedLately}, inASecond},
		"a new request for it does not":              {[]edit{aside, stores(first), failedLately}, plan{subset: &first, lagging: true}},
		"the side worker never pulls":                {[]edit{aside, ticket}, never},
		"a waiting read comes before a stale subset": {[]edit{refetches, stores(stale, wanted(3))}, plan{subset: new(wanted(3)), lagging: true}},
		"a subset in use is refetched":               {[]edit{refetches, stores(stale)}, plan{subset: &stale}},
		"when it is old enough":                      {[]edit{refetches, stores(inUse(1, 59*time.Second))}, inASecond},
		"by MaxAge too":                              {[]edit{refetches, stores(stale), func(s *scene) { s.p.maxAge = 2*time.Minute + time.Second }}, inASecond},
		"an idle one is not":                         {[]edit{refetches, stores(idle(1, time.Hour))}, never},
		"unless a mutation awaits it": {
			[]edit{refetches, stores(invalid), func(s *scene) { s.at.awaited = map[demand.Key]bool{invalid.Key: true} }}, plan{subset: &invalid},
		},
		"with no stream a ticket begins a round":   {[]edit{refetches, ticket}, beginRound{}},
		"a new leader needs no ticket for a round": {[]edit{refetches, func(s *scene) { s.p.synced = false }}, beginRound{}},
		"a later demand puts off no round":         {[]edit{refetches, ticket, inRound, stores(first)}, endRound{}},
		"nor does a later ticket":                  {[]edit{refetches, ticket, inRound, ticket}, endRound{}},
		"which cuts its backoff short":             {[]edit{refetches, ticket, stores(failing), failedLately, inRound, ticket}, plan{subset: &failing}},
		"a first round makes way for a ticket":     {[]edit{refetches, stores(stale), inRound, ticket}, beginRound{}},
		"and is answered when nothing is due":      {[]edit{refetches, ticket, inRound}, endRound{}},
		"or only a refused subset is":              {[]edit{refetches, ticket, stores(refused), failedLately, inRound}, endRound{}},
		"but not while a load backs off":           {[]edit{refetches, ticket, stores(failing), failedLately, inRound}, inASecond},
		"an abandoned subset is forgotten":         {[]edit{onDemand, stores(abandoned)}, evict{unsettled: []int64{4}}},
		"idle subsets need a measurement":          {[]edit{onDemand, three, takes(0, unmeasured)}, measure{}},
		"a low estimate does instead":              {[]edit{onDemand, three, takes(1000, atMost)}, plan{pace: waiting}},
		"a high estimate evicts nothing":           {[]edit{onDemand, three, takes(1200, atMost)}, measure{}},
		"the least recently used subset goes":      {[]edit{onDemand, three, takes(1200, exactly)}, evict{settled: []int64{2}}},
		"one that is demanded never does":          {[]edit{onDemand, three, takes(9000, exactly)}, evict{settled: []int64{2, 1}}},
		"a source can bound its idle subsets":      {[]edit{onDemand, three, func(s *scene) { s.p.info.IdleSubsets = 1 }}, evict{settled: []int64{2}}},
		"a full server costs an idle subset":       {[]edit{onDemand, three, crowded(noRoomForPull)}, evict{settled: []int64{2}}},
		"or else the newest":                       {[]edit{onDemand, stores(inUse(1, 0), inUse(2, 0), wanted(3)), crowded(noRoomForPull)}, drop{[]int64{2}}},
		"but none in use yields to a load":         {[]edit{onDemand, stores(inUse(1, 0)), crowded(noRoomForLoad)}, plan{pace: waiting}},
		"a refused subset goes, though in use":     {[]edit{onDemand, three, func(s *scene) { s.p.refused = []demand.Key{"3", "9"} }}, drop{[]int64{3}}},
		"holders must release before more leave":   {[]edit{onDemand, three, takes(9000, exactly), func(s *scene) { s.p.releasing = true }}, plan{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(c.given...)
			if got := s.p.next(s.at); !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %T%+[1]v, want %T%+[2]v", got, c.want)
			}
		})
	}
}

func TestWhichStepsAreCancelled(t *testing.T) {
	first, dropped, old := wanted(1), wanted(1), inUse(1, time.Second)
	dropped.Demands = 0
	for name, c := range map[string]struct {
		step          plan
		then          edit
		written, want bool
	}{
		"a waiting pull, with no news":     {plan{pace: waiting}, stores(), false, false},
		"a waiting pull, for a ticket":     {plan{pace: waiting}, ticket, false, true},
		"a waiting pull, for a load":       {plan{pace: waiting}, stores(first), false, true},
		"a waiting pull that has written":  {plan{pace: waiting}, ticket, true, false},
		"an insistent pull, for a load":    {plan{pace: insistent}, stores(first), true, true},
		"an insistent pull, for a ticket":  {plan{pace: insistent}, ticket, false, false},
		"a pull that does not wait":        {plan{}, ticket, false, false},
		"a load that is still wanted":      {plan{subset: &first}, stores(first), false, false},
		"a load that nobody wants":         {plan{subset: &first}, stores(dropped), true, true},
		"a second load that nobody wants":  {plan{subset: &old}, stores(idle(1, 0)), false, false},
		"a load, for somebody else's wait": {plan{subset: &first}, stores(first, wanted(2)), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			before, after := newScene(onDemand), newScene(onDemand, c.then)
			if got := after.p.obsolete(c.step, before.at, after.at, c.written); got != c.want {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}
