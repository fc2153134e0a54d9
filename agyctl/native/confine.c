// This program applies Landlock rules to itself, and then becomes the command.
// It is the quicker twin of agyd/core/sandbox/wrapper.py, which describes the arguments.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// From <linux/landlock.h>, which older systems lack.
enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };
enum { ASK_VERSION = 1, PATH_BENEATH = 1 };
enum { FILE_RIGHTS = 0x1c007 };  // The others apply only to folders.
struct ruleset { uint64_t files, network, scopes; };
struct __attribute__((packed)) rule { uint64_t rights; int32_t target; };

enum { LAST_CAPABILITY_OVER_FILES_AND_USERS = 7, LOW_PORTS = 10 };

static bool allow(long ruleset, const char *text) {
    char *colon;
    struct rule rule = {.rights = strtoull(text, &colon, 10)};
    rule.target = open(colon + 1, O_PATH);
    if (rule.target < 0) return true;  // What is not there needs no rule.
    struct stat found;
    if (fstat(rule.target, &found) < 0) return false;
    if (!S_ISDIR(found.st_mode)) rule.rights &= FILE_RIGHTS;
    // EBADFD is for what is no real file, such as a pipe.
    if (rule.rights && syscall(ADD_RULE, ruleset, (long)PATH_BENEATH, &rule, 0L) < 0 && errno != EBADFD) return false;
    return close(rule.target) == 0;
}

static bool restrict_self(char **arguments, char **end) {
    struct ruleset handled = {.files = strtoull(arguments[0], NULL, 10), .scopes = strtoull(arguments[1], NULL, 10)};
    long ruleset = syscall(CREATE_RULESET, &handled, sizeof handled, 0L);
    if (ruleset < 0) return false;
    for (char **rule = arguments + 3; rule < end; rule++)
        if (!allow(ruleset, *rule)) return false;
    rlim_t mark = strtoull(arguments[2], NULL, 10);
    if (setrlimit(RLIMIT_LOCKS, &(struct rlimit){mark, mark}) < 0) return false;
    for (long capability = LAST_CAPABILITY_OVER_FILES_AND_USERS + 1; capability < 64; capability++)
        if (capability != LOW_PORTS) prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L);  // It fails for a plain user.
    prctl(PR_CAP_AMBIENT, (long)PR_CAP_AMBIENT_CLEAR_ALL, 0L, 0L, 0L);
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 && syscall(RESTRICT_SELF, ruleset, 0L) == 0;
}

int main(int count, char **arguments) {
    if (count == 1) {
        long version = syscall(CREATE_RULESET, NULL, 0L, (long)ASK_VERSION);
        printf("%ld\n", version < 0 ? 0 : version);
        return 0;
    }
    int end = 4;
    while (end < count && strcmp(arguments[end], "--") != 0) end++;
    if (end + 1 >= count) return 2;
    char **command = arguments + end + 1;
    if (!restrict_self(arguments + 1, arguments + end)) {
        fprintf(stderr, "agyd cannot confine %s: %s\n", command[0], strerror(errno));
        return 126;
    }
    execvp(command[0], command);
    fprintf(stderr, "%s: %s\n", command[0], strerror(errno));
    return 127;
}
