<?php
/**
 * Plugin Name: Shopdoor
 * Description: Customers sign in through Shopdoor, and staff through WordPress. Written by `shopdoor connect wordpress`.
 */

namespace Shopdoor;

const SETTINGS = '{}';  // It holds SHOP_KEY. Keep this file private.
$settings = json_decode(SETTINGS);
define('Shopdoor\PAGES', $settings->pages);
define('Shopdoor\API', "http://$settings->api_host$settings->api_path");
define('Shopdoor\COOKIE', $settings->cookie);
define('Shopdoor\KEY', $settings->key);
const TIMEOUT = 0.8;  // seconds
const STAFF_CAPABILITIES = [
    'edit_posts', 'edit_pages', 'moderate_comments', 'list_users', 'edit_users', 'manage_options', 'activate_plugins',
    'manage_woocommerce', 'edit_products', 'edit_shop_orders', 'view_admin_dashboard',
];

// In a network, one site's customer may be another's administrator.
if (!defined('ABSPATH') || is_multisite()) {
    return;
}

// Asking Shopdoor ------------------------------------------------------------------------------

/** The JSON answer, whatever its status, or null. wp_remote_get would obey the site's proxy and block list. */
function ask(string $path, string $header): ?array {
    $http = ['header' => $header, 'timeout' => TIMEOUT, 'ignore_errors' => true, 'follow_location' => 0];
    return json_decode((string) @file_get_contents(API . $path, false, stream_context_create(['http' => $http])), true);
}

function signin_cookie(): string {
    $cookie = $_COOKIE[COOKIE] ?? '';
    return is_string($cookie) && preg_match('/^\w{1,100}$/D', $cookie) ? $cookie : '';
}

/** Who is signed in to Shopdoor: their fields, [] for nobody, or null if Shopdoor does not say. */
function customer(): ?array {
    static $customer = false;
    if ($customer === false) {
        $answer = signin_cookie() ? ask('/session', 'Cookie: ' . COOKIE . '=' . signin_cookie()) : [];
        $customer = isset($answer['error']) ? [] : $answer;
    }
    return $customer;
}

// Which user a customer is ---------------------------------------------------------------------

function is_staff($user): bool {
    return $user instanceof \WP_User && array_intersect(STAFF_CAPABILITIES, array_keys(array_filter($user->allcaps)));
}

/** The time of registration keeps another system's ids from passing for ours. */
function external_id(\WP_User $user): string {
    return $user->ID . '@' . preg_replace('/\D/', '', $user->user_registered);
}

function has_address(\WP_User $user, ?string $email): bool {
    return $email && !strcasecmp(wp_specialchars_decode($user->user_email), $email);
}

function link_user(\WP_User $user, array $customer): ?\WP_User {
    return !is_staff($user) && add_user_meta($user->ID, 'shopdoor_id', $customer['id'], true) ? $user : null;
}

/** The user that is linked to this customer, or that they were imported from. */
function known_user(array $customer): ?\WP_User {
    foreach (get_users(['meta_key' => 'shopdoor_id', 'meta_value' => $customer['id'], 'orderby' => 'ID']) as $user) {
        if (!is_staff($user)) {
            return $user;
        }
    }
    $id = $customer['external_id'];
    $user = get_userdata((int) $id);
    $same = $user && ($id === external_id($user) || ($id === "$user->ID" && has_address($user, $customer['email'])));
    return $same ? link_user($user, $customer) : null;
}

function user_for(array $customer): ?\WP_User {
    $up_to_date = follow_changes();  // or an address might still be with someone who has given it up
    if ($user = known_user($customer)) {
        return $user;
    }
    $holder = get_user_by('email', $customer['email']);
    if ($holder && has_address($holder, $customer['email']) && (is_staff($holder) || !$holder->shopdoor_id)) {
        return $customer['email_verified'] && $up_to_date ? link_user($holder, $customer) : null;
    }
    $id = wp_insert_user([
        'user_login' => "customer-{$customer['id']}",
        'user_email' => $holder ? '' : $customer['email'],
        'user_pass' => wp_generate_password(32),
        'display_name' => strstr($customer['email'], '@', true),
        'role' => get_role('customer') ? 'customer' : 'subscriber',
    ]);
    return is_wp_error($id) ? null : link_user(get_userdata($id), $customer);
}

/** For `shopdoor import`. */
function export(): void {
    $csv = fopen('php://output', 'w');
    fputcsv($csv, ['external_id', 'email', 'password_hash'], ',', '"', '');
    for ($page = 1; $users = get_users(['orderby' => 'ID', 'number' => 500, 'paged' => $page, 'count_total' => false]); $page++) {
        foreach ($users as $user) {
            if (!is_staff($user) && !$user->shopdoor_id) {
                fputcsv($csv, [external_id($user), wp_specialchars_decode($user->user_email), $user->user_pass], ',', '"', '');
            }
        }
        wp_cache_flush_runtime();
    }
}

// Following changes ----------------------------------------------------------------------------

function set_address(\WP_User $user, string $email): void {
    if ($user->shopdoor_email !== $email) {
        update_user_meta($user->ID, 'shopdoor_email', $email);
        if (!has_address($user, $email)) {
            update_user_meta($user->ID, 'billing_email', $email);  // where WooCommerce sends receipts
            wp_update_user(['ID' => $user->ID]);  // the filter below fills the address in
        }
    }
}

// Whichever form or API saves a customer, the address stays Shopdoor's.
add_filter('send_email_change_email', fn($send, $user) => $send && is_staff(get_userdata($user['ID'])), 10, 2);
add_filter('wp_pre_insert_user_data', function ($data, $update, $id) {
    $user = $update ? get_userdata($id) : null;
    return $user && $user->shopdoor_email && !is_staff($user) ? ['user_email' => $user->shopdoor_email] + $data : $data;
}, 10, 3);

/** WordPress's own eraser misses product reviews, spam, and comments made under an earlier address. */
function anonymize_comments(\WP_User $user): void {
    global $wpdb;
    $theirs = "SELECT comment_ID FROM $wpdb->comments WHERE user_id = %d OR comment_author_email = NULLIF(%s, '')";
    $nobody = ['comment_author' => __('Anonymous'), 'user_id' => 0]
        + array_fill_keys(['comment_author_email', 'comment_author_url', 'comment_author_IP', 'comment_agent'], '');
    foreach ($wpdb->get_col($wpdb->prepare($theirs, $user->ID, $user->user_email)) as $id) {
        $wpdb->update($wpdb->comments, $nobody, ['comment_ID' => $id]);
        clean_comment_cache($id);
    }
}

function erase(\WP_User $user): void {
    require_once ABSPATH . 'wp-admin/includes/user.php';
    anonymize_comments($user);
    add_filter('post_types_to_delete_with_user', $no_orders = fn() => ['shopdoor-none']);
    wp_delete_user($user->ID);
    remove_filter('post_types_to_delete_with_user', $no_orders);
}

/** True once the shop has caught up. */
function follow_changes(): bool {
    do {
        $page = ask('/changes?after=' . get_option('shopdoor_cursor'), 'Authorization: Bearer ' . KEY);
        if (!isset($page['changes']) || isset($page['error'])) {
            error_log('Shopdoor: /changes: ' . ($page['error'] ?? 'no answer. Is Shopdoor running, with SHOP_KEY set?'));
        }
        if (!isset($page['next'])) {
            return false;
        }
        foreach ($page['changes'] ?? [] as $change) {
            if (!$user = known_user($change)) {
                continue;
            } elseif ($change['email'] === null) {
                erase($user);
            } elseif ($change['event'] === 'disabled') {
                \WP_Session_Tokens::get_instance($user->ID)->destroy_all();
            } else {
                set_address($user, $change['email']);
            }
        }
        update_option('shopdoor_cursor', $page['next']);
    } while (isset($page['error']) || $page['changes']);
    return true;
}

add_filter('cron_schedules', fn($all) => $all + ['shopdoor' => ['interval' => 60, 'display' => 'Every minute']]);
add_action('init', fn() => wp_next_scheduled('shopdoor_follow') || wp_schedule_event(time(), 'shopdoor', 'shopdoor_follow'));
add_action('shopdoor_follow', fn() => follow_changes());

// Signing in -----------------------------------------------------------------------------------

/** Customers get WordPress's usual cookies, which its nonces need, under a token that is tied to Shopdoor's sign-in. */
function session_token(): string {
    return 'shopdoor' . hash('sha256', signin_cookie());
}

add_filter('determine_current_user', function ($id) {
    $user = get_userdata((int) $id);
    $let_in = is_staff($user)
        ? !str_starts_with(wp_get_session_token(), 'shopdoor')  // or it was begun before they became staff
        : $user && wp_get_session_token() === session_token() && customer() && customer()['id'] === $user->shopdoor_id;
    if ($user && !$let_in) {
        unset($_COOKIE[AUTH_COOKIE], $_COOKIE[SECURE_AUTH_COOKIE], $_COOKIE[LOGGED_IN_COOKIE]);
        add_action('init', 'wp_clear_auth_cookie');
    }
    return $let_in ? $id : false;
}, PHP_INT_MAX);

function sign_in(\WP_User $user): void {
    $session = ['login' => time(), 'expiration' => time() + 2 * DAY_IN_SECONDS];
    \WP_Session_Tokens::get_instance($user->ID)->update(session_token(), $session);
    add_action('set_logged_in_cookie', fn($cookie) => $_COOKIE[LOGGED_IN_COOKIE] = $cookie);
    nocache_headers();
    wp_set_auth_cookie($user->ID, false, '', session_token());
    wp_set_current_user(wp_validate_auth_cookie('', 'logged_in'));  // by way of the cookie, so that REST wants a nonce
    if (function_exists('WC') && WC()->session instanceof \WC_Session_Handler) {
        WC()->session->init_session_cookie();  // the guest's basket becomes theirs
        remove_action('shutdown', [WC()->customer, 'save']);
        WC()->customer = null;
        WC()->initialize_cart();
    }
    do_action('wp_login', $user->user_login, $user);
}

// Once every plugin has loaded, and before any handles a form.
add_action('wp_loaded', function () {
    $user = wp_get_current_user();
    if (is_staff($user) || !customer()) {
        return;
    }
    if ($user->exists()) {
        set_address($user, customer()['email']);
    } elseif ($user = user_for(customer())) {
        set_address($user, customer()['email']);
        sign_in(get_userdata($user->ID));
    }
}, 0);

// A customer's old password opens nothing, and cannot be replaced here.
add_filter('check_password', fn($right, $password, $hash, $id) => $right && (!$id || is_staff(get_userdata($id))), 10, 4);
add_filter('allow_password_reset', fn($allow, $id) => is_staff(get_userdata($id)) ? $allow : false, 10, 2);
add_filter('wp_is_application_passwords_available_for_user', fn($allow, $user) => $allow && is_staff($user), 10, 2);
add_filter('show_password_fields', fn($show, $user) => $show && is_staff($user), 10, 2);

// The shop's own forms lead to Shopdoor's ------------------------------------------------------

function page_url(string $page, $back = ''): string {
    $back = wp_validate_redirect(is_string($back) ? $back : '') ?: home_url('/');
    return PAGES . "/$page?next=" . rawurlencode(\WP_Http::make_absolute_url($back, home_url('/')));
}

function link_to(string $url, string $text): string {
    return sprintf('<a href="%s">%s</a>', esc_url($url), esc_html($text));
}

function go_to(string $page, $back = ''): void {
    nocache_headers();
    if (in_array($page, ['login', 'signup']) && !is_user_logged_in() && customer() !== []) {
        // Shopdoor would send them straight back.
        $why = customer() === null ? 'Signing in does not work just now. Try again in a minute.' : (
            customer()['email_verified']
                ? 'The shop cannot open an account for this address. If you work here, use the staff login.'
                : 'Confirm your address first: ' . link_to(page_url('forgot-password', $back), 'ask for a link by mail')
        );
        wp_die("<p>$why</p>" . link_to(page_url('logout'), __('Log Out')), '', customer() ? 403 : 503);
    }
    wp_redirect(page_url($page, $back));
    exit;
}

add_action('login_init', function () {
    $back = wp_unslash($_REQUEST['redirect_to'] ?? '');
    $page = ['login' => 'login', 'register' => 'signup', 'lostpassword' => 'forgot-password', 'retrievepassword' => 'forgot-password'][$GLOBALS['action']] ?? '';
    $for_staff = $_POST || array_intersect(['staff', 'interim-login', 'loggedout'], array_keys($_GET))
        || (is_string($back) && str_contains($back, '/wp-admin'));
    if ($page === 'signup' || ($page && !$for_staff)) {
        go_to($page, $back);
    }
    add_filter('lostpassword_url', fn($url) => add_query_arg('staff', 1, $url), 20);
    add_filter('login_url', fn($url) => add_query_arg('staff', 1, $url));
    add_filter('login_message', fn($message) => '<p class="message">This page is for staff. '
        . link_to(page_url('login'), 'Customers sign in here.') . "</p>$message");
});

add_action('wp_logout', fn($id) => $id && !is_staff(get_userdata($id)) && go_to('logout', wp_unslash($_REQUEST['redirect_to'] ?? '')), 0);

function show_account_links(): void {
    $user = wp_get_current_user();
    if (!is_staff($user)) {
        $link = fn($page) => link_to(page_url($page, wp_unslash($_SERVER['REQUEST_URI'])), __('Change'));
        echo '<style>.user-email-wrap, p:has(> #account_email), fieldset:has(#password_current) { display: none }</style>',
            '<p>', esc_html(__('Email') . ": $user->user_email "), $link('change-address'), '</p>',
            '<p>', esc_html__('Password'), ': ', $link('change-password'), '</p>';
    }
}
add_action('show_user_profile', fn() => show_account_links());

// WooCommerce ----------------------------------------------------------------------------------

add_action('woocommerce_edit_account_form', fn() => show_account_links());

add_action('template_redirect', function () {
    if (!function_exists('WC') || is_user_logged_in()) {
        return;
    }
    if (is_wc_endpoint_url('lost-password')) {
        go_to('forgot-password', wc_get_page_permalink('myaccount'));
    }
    if (is_account_page() || (is_checkout() && !is_wc_endpoint_url() && WC()->checkout()->is_registration_required())) {
        go_to('login', wp_unslash($_GET['redirect_to'] ?? $_SERVER['REQUEST_URI']));
    }
});

// The login forms that the checkout shows become a link.
const LOGIN_FORMS = ['global/form-login.php', 'checkout/form-login.php'];
add_action('woocommerce_before_template_part', fn($name) => in_array($name, LOGIN_FORMS) && ob_start());
add_action('woocommerce_after_template_part', function ($name) {
    if (in_array($name, LOGIN_FORMS) && trim(ob_get_clean())) {
        wc_print_notice(link_to(page_url('login', wp_unslash($_SERVER['REQUEST_URI'])), __('Log in')), 'notice');
    }
});

// Only staff make accounts in WooCommerce.
add_filter('woocommerce_checkout_registration_enabled', '__return_false');
add_filter('pre_option_woocommerce_enable_delayed_account_creation', fn() => 'no');
add_filter('woocommerce_registration_errors', fn($errors) => is_staff(wp_get_current_user())
    ? $errors
    : new \WP_Error('shopdoor', link_to(page_url('signup'), __('Create an account', 'woocommerce'))));

add_action('woocommerce_thankyou', function ($id) {
    if (!is_user_logged_in() && $order = wc_get_order($id)) {
        $url = page_url('signup', wc_get_page_permalink('myaccount')) . '&email=' . rawurlencode($order->get_billing_email());
        echo '<p>', link_to($url, __('Create an account', 'woocommerce')), '</p>';
    }
});
