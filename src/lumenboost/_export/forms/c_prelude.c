typedef struct {
    float number;   /* a split's threshold, or a leaf's value */
    uint32_t slot;  /* of the feature that it reads; a leaf reads slot 0, which is NaN */
    uint32_t child; /* the left one, which the right one follows; a leaf leads to itself */
} node;

typedef struct {
    uint32_t slot;
    float centre, slope;
} term;

/* TABLES */

#if HAS_TEXT_CODES
static double code_of_text(const char *text, const char *const *keys, const uint32_t *codes, size_t n)
{
    size_t low = 0;
    while (text && low < n) {
        const size_t middle = low + (n - low) / 2;
        const int order = strcmp(text, keys[middle]);
        if (order == 0) return codes[middle];
        if (order < 0) n = middle; else low = middle + 1;
    }
    return NAN;
}
#endif

#if HAS_WHOLE_CODES
static double code_of_whole(double whole, const double *keys, const uint32_t *codes, size_t n)
{
    size_t low = 0;
    while (low < n) {
        const size_t middle = low + (n - low) / 2;
        if (whole == keys[middle]) return codes[middle];
        if (whole < keys[middle]) n = middle; else low = middle + 1;
    }
    return NAN;
}
#endif

#if HAS_TIMESTAMPS
/* Read the characters of a pattern, in which 0 is any digit. Return their number, or -1. */
static int take(const char **text, const char *pattern)
{
    const char *at = *text;
    int number = 0;
    for (; *pattern; pattern++, at++) {
        if (*pattern == '0' ? *at < '0' || *at > '9' : *at != *pattern) return -1;
        if (*pattern == '0') number = 10 * number + (*at - '0');
    }
    *text = at;
    return number;
}

/* Read an ISO 8601 date or timestamp as seconds from `origin`. Return 0 if it is neither. */
static int read_timestamp(const char *text, double origin, double *seconds)
{
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    int date, year, month, day, is_leap, clock = 0, second = 0, ahead = 0, i;
    double days, digits = 0, scale = 1;
    *seconds = NAN;
    if (!text || !*text) return 1;
    if ((date = take(&text, "0000-00-00")) < 0) return 0;
    year = date / 10000, month = date / 100 % 100, day = date % 100;
    is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (year < 1 || month < 1 || month > 12) return 0;
    if (day < 1 || day > lengths[month - 1] + (month == 2 && is_leap)) return 0;
    if (*text == ' ' || *text == 'T') {
        text++;
        if ((clock = take(&text, "00:00")) < 0 || clock >= 2400 || clock % 100 > 59) return 0;
        if (*text == ':' && ((second = take(&text, ":00")) < 0 || second > 59)) return 0;
        if (take(&text, ".") == 0)
            while ((i = take(&text, "0")) >= 0) digits = 10 * digits + i, scale *= 10;
        if (*text == '+' || *text == '-') {
            const int sign = *text++ == '-' ? -1 : 1, hours = take(&text, "00");
            const int minutes = *text ? take(&text, *text == ':' ? ":00" : "00") : 0;
            if (hours < 0 || minutes < 0) return 0;
            ahead = sign * (60 * hours + minutes);
        } else take(&text, "Z");
    }
    year--;
    days = 365.0 * year + year / 4 - year / 100 + year / 400 - 719162 + day - 1;
    for (i = 1; i < month; i++) days += lengths[i - 1] + (i == 2 && is_leap);
    *seconds = 86400 * days + 60.0 * (clock / 100 * 60 + clock % 100 - ahead) + second - origin;
    *seconds += digits / scale;
    return !*text;
}
#endif

#if HAS_TREES
/* A feature has two slots. In the second, missing is +inf, which goes right. */
static void put(float *slots, size_t feature, double value)
{
    slots[2 * feature + 1] = (float)value;
    slots[2 * feature + 2] = value == value ? (float)value : INFINITY;
}

static inline uint32_t step(uint32_t at, const float *slots)
{
    const float x = slots[nodes[at].slot];
#if HAS_CATEGORY_SPLITS
    /* A code goes right if an odd number of the node's run ends are at or below it. */
    uint32_t low = first_ends[at], high = first_ends[at + 1];
    if (low < high) {
        while (low < high) {
            const uint32_t middle = low + (high - low) / 2;
            if (x >= run_ends[middle]) low = middle + 1; else high = middle;
        }
        return nodes[at].child + (low - first_ends[at]) % 2;
    }
#endif
    return nodes[at].child + (x >= nodes[at].number);
}

static float leaf_value(uint32_t at, const float *slots)
{
    float value = nodes[at].number;
#if HAS_TERMS
    uint32_t i;
    for (i = first_terms[at]; i < first_terms[at + 1]; i++) {
        const float offset = slots[terms[i].slot] - terms[i].centre;
        if (isfinite(offset)) value += terms[i].slope * offset;
    }
#endif
    (void)slots;
    return value;
}

/* Eight trees are walked in step and without branches, so that the processor overlaps them. */
static double add_trees(double start, const float *slots, size_t tree, size_t stop)
{
    float sum = (float)start;
    for (; tree < stop; tree += 8) {
        const size_t count = stop - tree < 8 ? stop - tree : 8;
        uint32_t at[8] = {0}, depth = 0;
        size_t i;
        for (i = 0; i < 8; i++) {
            const size_t own = tree + (i < count ? i : 0);
            at[i] = roots[own];
            if (depths[own] > depth) depth = depths[own];
        }
        if (count == 1)
            while (nodes[at[0]].slot) at[0] = step(at[0], slots);
        else while (depth--) {
            at[0] = step(at[0], slots), at[1] = step(at[1], slots);
            at[2] = step(at[2], slots), at[3] = step(at[3], slots);
            at[4] = step(at[4], slots), at[5] = step(at[5], slots);
            at[6] = step(at[6], slots), at[7] = step(at[7], slots);
        }
        for (i = 0; i < count; i++) sum += leaf_value(at[i], slots);
    }
    return sum;
}
#endif
