<?php
// The way to Shopdoor's pages, and the way back.

namespace Shopdoor;

const PAGES = ['signup', 'forgot-password', 'change-address', 'change-password', 'delete-account'];
const NOTICE_COOKIE = 'wp_shopdoor_notice';
const GOOD_NEWS = [
    'password' => 'Your password was changed.',
    'email' => 'Your email address was changed.',
    'deleted' => 'Your account was deleted.',
];
const BAD_NEWS = [
    'incorrect_password' => 'The email address or the password is not right.',
    'unavailable' => 'Customer accounts do not work just now. Try again in a minute.',
    'unverified' => 'Confirm your email address first: ask for a new password.',
    'staff' => 'This email address belongs to a staff account. Sign in with that account’s password.',
];

function notice_text(string $name): string {
    return esc_html(translate((GOOD_NEWS + BAD_NEWS)[$name]));
}

function link_to(string $url, string $text, string $class = ''): string {
    return sprintf('<a href="%s" class="%s">%s</a>', esc_url($url), esc_attr($class), esc_html($text));
}

function this_url(): string {
    $path = wp_unslash($_SERVER['REQUEST_URI']);
    return setting('shop') . remove_query_arg(['shopdoor', 'shopdoor_page', 'shopdoor_email'], $path);
}

function account_url(): string {
    return apply_filters('shopdoor_account_url', '') ?: home_url('/');
}

function login_url(string $back): string {
    $page = apply_filters('shopdoor_account_url', '');
    return $back === $page ? $page : add_query_arg('redirect_to', rawurlencode($back), $page ?: wp_login_url());
}

/** Where the form that is shown or posted should lead in the end. */
function destination(): string {
    $url = wp_validate_redirect(field('redirect_to') ?: field('redirect'));
    return $url && $url !== admin_url() ? \WP_Http::make_absolute_url($url, home_url('/')) : account_url();
}

/** A guest is shown a notice on the login page, because a cache might store any other with the notice in it. */
function redirect(string $url, string $notice = ''): void {
    never_cache();
    if ($notice) {
        setcookie(NOTICE_COOKIE, $notice, ['expires' => time() + MINUTE_IN_SECONDS, 'path' => '/', 'httponly' => true]);
    }
    wp_redirect($notice && !is_user_logged_in() ? login_url($url) : $url);
    exit;
}

/** The name of the notice that waits to be shown, or ''. */
function take_notice(): string {
    $name = $_COOKIE[NOTICE_COOKIE] ?? '';
    if (!in_array($name, array_keys(GOOD_NEWS + BAD_NEWS), true)) {
        return '';
    }
    setcookie(NOTICE_COOKIE, '', ['path' => '/']);
    return $name;
}

// There ----------------------------------------------------------------------------------------

/** Links lead by way of the shop, so that a stopped Shopdoor means a notice and not the proxy's error page. */
function page_url(string $page, string $back, string $email = ''): string {
    return add_query_arg(array_filter(['shopdoor_page' => $page, 'shopdoor_email' => rawurlencode($email)]), $back);
}

function go_to(string $page, string $back, string $typed = ''): void {
    if ((new Call('GET', '/session'))->status >= 500) {
        redirect($back, 'unavailable');
    }
    $query = ['next' => $back, 'email' => str_contains($typed, '@') ? trim($typed) : null];
    redirect(setting('pages') . "/$page?" . http_build_query($query + ['lang' => language_tag(determine_locale())], '', '&'));
}

add_action('login_form_register', fn() => go_to('signup', destination(), field('user_email')));

/** Staff keep WordPress's own reset. Everyone else is led on alike, customer or not. */
add_action('lostpassword_post', function ($errors, $user = false) {
    if (is_staff($user) || is_staff(wp_get_current_user()) || !$_POST) {
        return;
    }
    if (!wp_doing_ajax()) {
        go_to('forgot-password', destination(), field('user_login'));
    }
    $url = page_url('forgot-password', destination(), field('user_login'));
    $errors->errors = ['shopdoor' => [link_to($url, __('Get New Password'))]];
}, 10, 2);

function carry_destination(string $url): string {
    $carry = field('redirect_to') && !str_starts_with(destination(), admin_url());
    return $carry ? add_query_arg('redirect_to', rawurlencode(destination()), $url) : $url;
}
add_filter('lostpassword_url', 'Shopdoor\carry_destination', 20);
add_filter('register_url', 'Shopdoor\carry_destination');

function show_account_links(): void {
    if (is_linked($user = wp_get_current_user())) {
        $link = fn($page, $words) => link_to(page_url($page, this_url()), translate($words));
        echo '<style>.user-email-wrap, p:has(> #account_email), fieldset:has(#password_current) { display: none }</style>',
            '<p style="overflow-wrap: anywhere">', esc_html__('Email'), ': <b>', esc_html(address_of($user)), '</b></p>',
            '<p>', $link('change-address', 'Change email address'), '</p>',
            '<p>', $link('change-password', 'Change password'), '</p>',
            '<p>', $link('delete-account', 'Delete my account'), '</p>';
    }
}
add_action('show_user_profile', fn() => show_account_links());

// And back -------------------------------------------------------------------------------------

add_action('wp_loaded', function () {
    if (in_array($_GET['shopdoor_page'] ?? '', PAGES, true)) {
        go_to($_GET['shopdoor_page'], this_url(), field('shopdoor_email'));
    }
    if (!isset($_GET['shopdoor']) || $_POST) {
        return;
    }
    if (field('shopdoor') === 'deleted' && customer() === []) {
        follow_changes(2);
        redirect(account_url(), 'deleted');
    }
    $news = in_array(field('shopdoor'), ['password', 'email']) ? field('shopdoor') : '';
    $unheard = !is_user_logged_in() && customer() === null ? 'unavailable' : '';
    redirect(this_url(), take_over_signin() ?: $unheard ?: $news);
}, 1);

/** On a page that asks a guest to sign in: there is no need if Shopdoor knows them. Returns a notice's name, or ''. */
function resume_signin(string $destination): string {
    $notice = take_notice();
    if ($notice || $_POST || is_user_logged_in() || customer() === []) {
        return $notice;
    }
    $notice = customer() ? take_over_signin() : 'unavailable';
    if (!$notice) {
        redirect($destination);
    }
    return $notice;
}

add_action('login_form_login', function () {
    $notice = field('reauth') ? take_notice() : resume_signin(destination());
    if ($notice) {
        add_filter('login_message', fn($message) => '<p class="message">' . notice_text($notice) . "</p>$message");
    }
});

add_action('load-profile.php', function () {
    if ($notice = take_notice()) {
        add_action('admin_notices', fn() => print '<div class="notice"><p>' . notice_text($notice) . '</p></div>');
    }
});
