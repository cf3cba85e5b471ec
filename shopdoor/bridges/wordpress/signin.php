<?php
// A customer is signed in with WordPress's usual cookies, which page caches know, for as long as Shopdoor confirms it.

namespace Shopdoor;

const GRACE = 15 * MINUTE_IN_SECONDS;  // for which a confirmation holds while Shopdoor is away
const CONFIRM_EVERY = MINUTE_IN_SECONDS;  // how often the time of the last one is stored

function has_signin_cookie(): bool {
    return !empty($_COOKIE[setting('cookie')]);
}

/** Who is signed in to Shopdoor: their fields, [] for nobody, or null if Shopdoor does not say. */
function customer(?array $from_now_on = null): ?array {
    static $customer = false;
    if ($from_now_on !== null) {
        $customer = $from_now_on;
    } elseif ($customer === false) {
        $call = has_signin_cookie() ? new Call('GET', '/session') : null;
        $customer = $call && $call->status >= 500 ? null : (isset($call->json['id']) ? $call->json : []);
    }
    return $customer;
}

function is_customer(\WP_User $user): bool {
    return customer() && customer()['id'] === $user->shopdoor_id && !is_staff($user);
}

function never_cache(): void {
    defined('DONOTCACHEPAGE') || define('DONOTCACHEPAGE', true);
    nocache_headers();
}

// On every page --------------------------------------------------------------------------------

add_filter('determine_current_user', function ($id) {
    if (!$user = get_userdata((int) $id)) {
        return $id;
    }
    [$sessions, $token] = [\WP_Session_Tokens::get_instance($user->ID), wp_get_session_token()];
    $session = $sessions->get($token);
    $age = time() - ($session['shopdoor_confirmed'] ?? 0);
    if (is_staff($user)) {
        $began_as_customer = isset($session['shopdoor_confirmed']) || str_starts_with($token, 'shopdoor');
        if (!$began_as_customer) {
            return $id;
        }
    } elseif ($session && is_customer($user)) {
        if ($age >= CONFIRM_EVERY) {
            $sessions->update($token, ['shopdoor_confirmed' => time()] + $session);
        }
        return $id;
    } elseif (customer() === null && $age < GRACE + CONFIRM_EVERY) {
        return $id;
    }
    if (is_staff($user) || customer() !== null) {  // otherwise the sign-in goes on when Shopdoor is back
        $sessions->destroy($token);
        add_action('init', 'wp_clear_auth_cookie');
    }
    unset($_COOKIE[AUTH_COOKIE], $_COOKIE[SECURE_AUTH_COOKIE], $_COOKIE[LOGGED_IN_COOKIE]);  // wp-admin reads them itself
    add_action('init', 'Shopdoor\never_cache');
    return false;
}, PHP_INT_MAX);

add_action('wp_loaded', function () {
    $user = wp_get_current_user();
    if ($user->ID && is_customer($user) && $user->user_email !== customer()['email']) {
        set_address($user, customer()['email']);
        $user->data = get_userdata($user->ID)->data;
    }
}, 0);

// The shop's own forms -------------------------------------------------------------------------

/** WordPress trims a password and takes accents off an address before it asks who they belong to. */
add_action('wp_authenticate', fn(...$typed) => $GLOBALS['shopdoor_typed'] = $typed, PHP_INT_MAX, 2);

// WordPress's own checks say, in words and by their timing, whether a user exists. So only staff get them.
remove_filter('authenticate', 'wp_authenticate_username_password', 20);
remove_filter('authenticate', 'wp_authenticate_email_password', 20);
add_filter('authenticate', function ($result, $login, $password) {
    $named = get_user_by('login', $login) ?: get_user_by('email', $login);
    if ($result instanceof \WP_User || !$login || !$password || is_staff($named)) {
        $result = wp_authenticate_username_password($result, $login, $password);
        return wp_authenticate_email_password($result, $login, $password);
    }
    if (is_wp_error($result)) {
        return $result;
    }
    [$typed_login, $typed_password] = $GLOBALS['shopdoor_typed'] ?? ['', ''];
    if (sanitize_user($typed_login) === $login && trim($typed_password) === $password) {
        [$login, $password] = [$typed_login, $typed_password];
    }
    return sign_in($login, wp_unslash($password), $named);
}, 20, 3);

/** The user, or a WP_Error for the form to show. */
function sign_in(string $login, string $password, $named) {
    $by_address = str_contains($login, '@');
    // An unknown user name becomes an address that nobody has, so that it takes the same steps.
    $email = $by_address ? $login : (($named ? address_of($named) : '') ?: wp_hash($login) . '@example.com');
    $call = new Call('POST', '/session', ['email' => $email, 'password' => $password]);
    if ($call->status === 200) {
        $result = user_for($call->json);
    } elseif ($call->status === 429 && $by_address) {  // for a name, this would tell which address it belongs to
        $minutes = ceil((int) current($call->header('Retry-After')) / MINUTE_IN_SECONDS);
        return new \WP_Error('shopdoor_wait', sprintf(translate('Too many tries. Try again in %d min.'), $minutes));
    } else {
        $result = new \WP_Error(in_array($call->status, [403, 429]) ? 'incorrect_password' : 'unavailable');
    }
    if (is_wp_error($result)) {
        return new \WP_Error($result->get_error_code(), notice_text($result->get_error_code()));
    }
    $call->pass_cookies_on();
    customer($call->json);
    return $result;
}

/** For a plugin that asks a customer for their password again. */
add_filter('check_password', function ($right, $password, $hash, $id) {
    if (!($user = get_userdata((int) $id)) || is_staff($user) || $hash !== $user->user_pass) {
        return $right;
    }
    $call = new Call('POST', '/check-password', ['email' => address_of($user), 'password' => wp_unslash($password)]);
    return $call->status === 200 && $call->json['id'] === $user->shopdoor_id;
}, 10, 4);

add_filter('allow_password_reset', fn($allow, $id) => is_staff(get_userdata($id)) ? $allow : false, 10, 2);
add_filter('show_password_fields', fn($show, $user) => $show && is_staff($user), 10, 2);
add_filter('wp_is_application_passwords_available_for_user', fn($allow, $user) => $allow && is_staff($user), 10, 2);
add_action('application_password_failed_authentication', function ($error) {  // its words tell who has a user
    $error->errors = ['incorrect_password' => [notice_text('incorrect_password')]];
});

// Beginning and ending a sign-in ---------------------------------------------------------------

/** WordPress's sign-in lasts as long as Shopdoor's, or WooCommerce would drop the basket when the browser closes. */
function match_lifetime(\WP_User $user): void {
    [$sessions, $token] = [\WP_Session_Tokens::get_instance($user->ID), wp_get_session_token()];
    $session = ['expiration' => customer()['expires_at'], 'shopdoor_confirmed' => time()];
    $sessions->update($token, $session + (array) $sessions->get($token));
    add_filter('auth_cookie_expiration', fn() => $session['expiration'] - time(), PHP_INT_MAX);
    wp_set_auth_cookie($user->ID, true, '', $token);
    do_action('shopdoor_signed_in', $user, customer());
}
add_action('set_logged_in_cookie', function ($cookie, $expire, $expiration, $id) {
    if (is_linked(get_userdata($id))) {
        $_COOKIE[LOGGED_IN_COOKIE] = $cookie;  // where wp_get_session_token looks
    }
}, 10, 4);
add_action('wp_login', fn($login, $user) => is_customer($user) && match_lifetime($user), 0, 2);

/**
 * Takes over a sign-in that began on Shopdoor's pages. Returns '', or the name of a notice.
 * Only for an address that no cache stores, and the answer must be a redirect.
 */
function take_over_signin(): string {
    if (is_staff(wp_get_current_user()) || !customer()) {
        return '';
    }
    if (is_wp_error($user = user_for(customer()))) {
        if ($user->get_error_code() !== 'unavailable') {
            sign_out();
        }
        return $user->get_error_code();
    }
    if (is_user_logged_in()) {
        match_lifetime($user);  // a new password began a new sign-in
    } else {
        wp_set_auth_cookie($user->ID);
        wp_set_current_user($user->ID);
        do_action('wp_login', $user->user_login, $user);
    }
    return '';
}

function sign_out(): void {
    if (has_signin_cookie()) {
        (new Call('DELETE', '/session'))->pass_cookies_on();
        $secure = str_starts_with(setting('pages'), 'https:');
        setcookie(setting('cookie'), '', ['path' => '/', 'secure' => $secure]);  // even if Shopdoor is away
        customer([]);
    }
}
add_action('wp_logout', fn() => sign_out(), 0);
