package config

// LoadStored reads a config that a node has already accepted. Unlike Load it returns the
// Config whenever the text can be decoded, because a check that was added since then
// must not stop a node that is running.
func LoadStored(text []byte) (*Config, Findings) {
	where, findings := inspect(text, false)
	cfg := &Config{Text: text, layout: where}
	if !cfg.read(&findings) {
		return nil, findings
	}
	return cfg, cfg.Locate(findings)
}
