package httpapi

import (
	"embed"
	"net/http"

	"github.com/go-chi/chi/v5"
)

//go:embed page
var page embed.FS

// Nothing is loaded from elsewhere, and no inline script runs. So text from a message cannot run
// as code, even if the page failed to escape it.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

func mountPage(r chi.Router) {
	r.Get("/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", pagePolicy)
		http.ServeFileFS(w, r, page, "page/index.html")
	})
	for _, folder := range []string{"/page", "/page/dead", "/page/keys"} {
		r.Method(http.MethodGet, folder+"/{file}", http.FileServerFS(page))
	}
}
