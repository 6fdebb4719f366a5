// Preloaded, so that a program finds this function only under an audit. The watcher counts the calls.
__attribute__((visibility("default"))) void caulk_audit_step(void) {}
