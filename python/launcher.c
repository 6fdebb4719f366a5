/* What a wheel puts on the path as `caulk`. It becomes the real command, which lies in the package.
 *
 * It is no Python script, since Python changes signal dispositions and the environment as it starts, and
 * `caulk audit` would pass those on to the program that it runs.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { kCannotRun = 126, kNotFound = 127 };

/* A wheel for the stable ABI may be installed for any of these releases of Python 3. */
enum { kOldestStableMinor = 12, kNewestStableMinor = 39 };

/* Where installers put packages, from where they put scripts, on either side of Python's name. */
static const char* const kPackageFolders[][2] = {
    {"../lib/", "/site-packages"},
    {"../lib64/", "/site-packages"},
    {"../lib/", "/dist-packages"},
};

/* Returns only if there is no such command. */
static void run_package_in(const char* packages, char** argv) {
  char command[3 * PATH_MAX];
  snprintf(command, sizeof(command), "%s/caulk/bin/caulk", packages);
  execv(command, argv);
  if (errno == ENOENT || errno == ENOTDIR) return;
  fprintf(stderr, "caulk: cannot run %s: %s\n", command, strerror(errno));
  _exit(kCannotRun);
}

static void run_package_of(const char* python, const char* scripts, char** argv) {
  for (size_t i = 0; i < sizeof(kPackageFolders) / sizeof(*kPackageFolders); ++i) {
    char packages[2 * PATH_MAX];
    snprintf(packages, sizeof(packages), "%s/%s%s%s", scripts, kPackageFolders[i][0], python,
             kPackageFolders[i][1]);
    run_package_in(packages, argv);
  }
}

int main(int argc, char** argv) {
  (void)argc;
  char folder[PATH_MAX] = {0};
  char* name = readlink("/proc/self/exe", folder, sizeof(folder) - 1) > 0 ? strrchr(folder, '/') : NULL;
  if (name == NULL) {
    perror("caulk: cannot read /proc/self/exe");
    return kCannotRun;
  }
  *name = '\0';

  run_package_of(CAULK_PYTHON_NAME, folder, argv);
  char target[2 * PATH_MAX]; /* of `pip install --target` */
  snprintf(target, sizeof(target), "%s/..", folder);
  run_package_in(target, argv);
  for (int minor = kOldestStableMinor; minor <= kNewestStableMinor; ++minor) {
    char python[32];
    snprintf(python, sizeof(python), "python3.%d", minor);
    run_package_of(python, folder, argv);
  }
  fprintf(stderr,
          "caulk: the Python package is not in %s/../lib. Run bin/caulk in the package's own folder\n",
          folder);
  return kNotFound;
}
