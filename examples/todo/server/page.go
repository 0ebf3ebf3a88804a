package main

import (
	"net/http"
	"os"
	"path/filepath"
)

// servePage serves the web page from its folder, which also holds packages that are nobody's business.
func servePage(mux *http.ServeMux, dir string) {
	bundle := filepath.Join(dir, "bundle.js")
	mux.HandleFunc("GET /bundle.js", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, bundle) })
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		if _, err := os.Stat(bundle); err != nil {
			http.Error(w, "The page is not built. In examples/todo/web, run: npm install --ignore-scripts && npm run build\n"+
				"Start the server at the root of the checkout, or give it that folder with -web.", http.StatusNotFound)
			return
		}
		http.ServeFile(w, r, filepath.Join(dir, "index.html"))
	})
}
