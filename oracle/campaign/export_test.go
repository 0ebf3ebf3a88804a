package campaign

// Env stands in for the process environment, so that tests can run in parallel and under a replay.
func Env(env map[string]string) Option {
	return func(o *options) { o.getenv = func(key string) string { return env[key] } }
}

// Path returns the path of a history given as JSON.
func Path(property, history string) string { return encodePath(property, []byte(history)) }

// Registered returns the names in the properties folder.
func Registered() []string { return newOptions(nil).registered }
